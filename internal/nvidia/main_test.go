package nvidia

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// TestMain lets the test binary be the NVML helper.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "nvml-helper" {
		if err := RunHelper(os.Stdout, os.Args[2], false); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

// newRoot builds a machine, and hides any NVIDIA software of the real one.
func newRoot(t *testing.T, parts ...map[string]string) string {
	t.Helper()
	t.Setenv("PATH", "")
	t.Setenv("LD_LIBRARY_PATH", "")
	contents := map[string]string{}
	for _, part := range parts {
		maps.Copy(contents, part)
	}
	return testenv.Tree(t, contents)
}

func onBus(addresses ...string) map[string]string {
	contents := map[string]string{}
	for _, pci := range addresses {
		contents[pciDevices+"/"+pci+"/vendor"] = "0x10de\n"
		contents[pciDevices+"/"+pci+"/class"] = "0x030200\n"
	}
	return contents
}

func inProcfs(addresses ...string) map[string]string {
	contents := map[string]string{}
	for _, pci := range addresses {
		contents[procDriver+"/gpus/"+pci+"/information"] = "Model: \t\t Proc GPU\n"
	}
	return contents
}

// fakeSMI puts a shell script on PATH as nvidia-smi.
func fakeSMI(t *testing.T, body string) {
	t.Helper()
	path := testenv.Script(t, filepath.Join(t.TempDir(), "nvidia-smi"), "PATH=/usr/bin:/bin\n"+body)
	t.Setenv("PATH", filepath.Dir(path))
}

func smiXML(addresses ...string) string {
	text := "<nvidia_smi_log><driver_version>580.1</driver_version>"
	for _, pci := range addresses {
		text += `<gpu id="0000` + strings.ToUpper(pci) + `"><product_name>SMI GPU</product_name></gpu>`
	}
	return text + "</nvidia_smi_log>"
}

func run(t *testing.T, q *Query) Report {
	t.Helper()
	report, err := q.Run(t.Context())
	testenv.Must(t, err)
	return report
}

// summarize gives each GPU's address, model and state, in order.
func summarize(gpus []GPU) []string {
	var lines []string
	for _, gpu := range gpus {
		state := "usable"
		if !gpu.Usable {
			state = "unusable " + gpu.Problem
		}
		lines = append(lines, strings.Join(strings.Fields(gpu.PCI+" "+gpu.Model+" "+state), " "))
	}
	return lines
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func mentions[T any](t *testing.T, got T, want string) {
	t.Helper()
	if text := fmt.Sprint(got); !strings.Contains(text, want) {
		t.Errorf("got %q, want a mention of %q", text, want)
	}
}
