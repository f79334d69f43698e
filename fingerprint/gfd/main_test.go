package gfd

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/nvidia"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// TestMain lets the test binary be the NVML helper.
func TestMain(m *testing.M) {
	if len(os.Args) >= 3 && os.Args[1] == "nvml-helper" {
		if err := nvidia.RunHelper(os.Stdout, os.Args[2], slices.Contains(os.Args, "-details")); err != nil {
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

func onBus(pci, class string) map[string]string {
	return map[string]string{pciDevices + "/" + pci + "/vendor": "0x10de\n", pciDevices + "/" + pci + "/class": class + "\n"}
}

// fakeSMI prints xml for -q, and runs one command for --query-gpu and one for -L.
func fakeSMI(t *testing.T, xml, capabilities, list string) {
	t.Helper()
	dir := t.TempDir()
	testenv.Script(t, filepath.Join(dir, "nvidia-smi"), fmt.Sprintf("case $1 in\n-q) /bin/cat %s;;\n--query*) %s;;\n-L) %s;;\nesac",
		testenv.Write(t, filepath.Join(dir, "xml"), xml), capabilities, list))
	t.Setenv("PATH", dir)
}

func capture(t *testing.T, name string) string {
	return testenv.Read(t, testenv.Shared(t, "corpus", "nvidia-smi", name+".xml"))
}

func members(t *testing.T, query *nvidia.Query, root, config string) []fingerprint.Plugin {
	t.Helper()
	report := &hclfile.Report{}
	settings := &setting.Source{All: &setting.All{Root: root}, Blocks: []hclfile.Value{report.Parse("a.hcl", []byte(config))}}
	group, err := Plugin(func(string) *nvidia.Query { return query }).New(settings)
	testenv.Must(t, errors.Join(report.Err(), err))
	return group.(setting.Group).Members
}

// outcome is a run, with its labels by their names after the prefix.
type outcome struct {
	t *testing.T
	fingerprint.Result
	labels map[string]string
	err    error
}

func run(t *testing.T, root, strategy string, helper ...string) outcome {
	t.Helper()
	plugin := members(t, nvidia.NewQuery(root, helper), root, `gfd { mig_strategy = "`+strategy+`" }`)[0]
	f, err := plugin.New(&setting.Source{All: &setting.All{Root: root}})
	testenv.Must(t, err)
	o := outcome{t: t, labels: map[string]string{}}
	o.Result, o.err = f.Fingerprint(t.Context())
	for name, value := range nfd.InFacts(o.Facts).Labels {
		o.labels[strings.TrimPrefix(name, "nvidia.com/")] = value
	}
	return o
}

// has takes words: name=value, or !prefix for labels that must be absent.
func (o outcome) has(words string) outcome {
	o.t.Helper()
	for word := range strings.FieldsSeq(words) {
		name, want, _ := strings.Cut(word, "=")
		if start, absent := strings.CutPrefix(word, "!"); absent {
			for name := range o.labels {
				if strings.HasPrefix(name, start) {
					o.t.Errorf("%s is %q, want it left out", name, o.labels[name])
				}
			}
		} else if got, present := o.labels[name]; !present || got != want {
			o.t.Errorf("%s is %q (present: %t), want %q", name, got, present, want)
		}
	}
	return o
}

func (o outcome) hasOnly(words string) {
	o.t.Helper()
	want := map[string]string{}
	for word := range strings.FieldsSeq(words) {
		name, value, _ := strings.Cut(word, "=")
		want[name] = value
	}
	if diff := cmp.Diff(want, o.labels); diff != "" {
		o.t.Errorf("(-want +got):\n%s", diff)
	}
}

// succeeds wants one warning for each fragment.
func (o outcome) succeeds(warnings ...string) outcome {
	o.t.Helper()
	testenv.Must(o.t, o.err)
	testenv.CheckResult(o.t, o.Result, nil, warnings...)
	return o
}

func (o outcome) fails(cause string) outcome {
	o.t.Helper()
	if o.err == nil || !strings.Contains(o.err.Error(), cause) || errors.Is(o.err, fingerprint.ErrPartial) != (len(o.Facts) > 0) {
		o.t.Errorf("got the error %v with %d facts, want one with %q", o.err, len(o.Facts), cause)
	}
	return o
}
