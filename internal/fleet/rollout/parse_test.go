package rollout

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const sample = `package "tuning" {
  version  = "1.2.0"
  selector = { "gpu.count" = 8 }
  budget   = "10%"
  files    = { "conf.d/99-é.conf" = "a = ${1}\n" }
  apply { command = ["./x", "$(y)"], check = ["true"], timeout = "1s" }
  interrupt { daemons = ["containerd"], on_files = ["*.conf"] }
}`

func TestParse(t *testing.T) {
	want := Spec{
		Name: "tuning", Version: "1.2.0", Budget: "10%", Selector: map[string]string{"gpu.count": "8"}, Files: map[string]string{"conf.d/99-é.conf": "a = ${1}\n"},
		Steps: map[Step]Action{
			Apply:     {Command: []string{"./x", "$(y)"}, Check: []string{"true"}, Timeout: time.Second},
			Interrupt: {Daemons: []string{"containerd"}, OnFiles: []string{"*.conf"}, Timeout: defaultTimeout},
		},
	}
	for _, text := range []string{sample, "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n")} {
		got, err := Parse("p.hcl", []byte(text))
		testenv.Must(t, err)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
	if want.places(9) != 1 || want.places(29) != 2 {
		t.Errorf("10%% of 9 and 29 is %d and %d", want.places(9), want.places(29))
	}
}

func TestBadSpecs(t *testing.T) {
	big := `"` + strings.Repeat("<", 30<<10) + `"` // six bytes each when stored, and quick to parse
	for body, want := range map[string]string{
		`files = { "../x" = "" }`:                                 "must stay inside",
		`files = { "/etc/passwd" = "" }`:                          "must stay inside",
		`files = { "a/../../x" = "" }`:                            "must stay inside",
		`files = { "a" = "", "a/b" = "" }`:                        "needs a directory",
		`selector = { "package.q.state" = "complete" }`:           "would never match",
		`files = { "a.sh" = "" }, apply { command = ["./a.sh"] }`: `write ["sh", "./a.sh"]`,
		`budget = 0`:                                      "1 or more",
		`budget = "101%"`:                                 "1 or more",
		`version = "latest"`:                              "semantic version",
		`aply { command = ["x"] }`:                        `did you mean "apply"`,
		`config { check = ["x"] }`:                        "has no command",
		`config { command = "rm -r x" }`:                  "not run by a shell",
		`interrupt { reboot = true, daemons = ["d"] }`:    "exactly one of",
		`interrupt { reboot = true, on_files = ["*.x"] }`: "matches none",
		`} package "q" {`:                                 "a second package",
		`files = { a = ` + big + `, b = ` + big + `, c = ` + big + `}`: "over the limit",
	} {
		_, err := Parse("p.hcl", []byte("\npackage \"p\" { version = \"1.0.0\", "+body+" }"))
		if err == nil || !strings.HasPrefix(err.Error(), "p.hcl:2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s gives %v", body, err)
		}
	}
}

func TestARecordCannotWriteOutsideItsDirectory(t *testing.T) {
	dir := t.TempDir()
	err := writeFiles(filepath.Join(dir, "files"), map[string]string{"../escaped": ""})
	if escaped, _ := filepath.Glob(dir + "/escaped"); err == nil || escaped != nil {
		t.Errorf("error %v, wrote %q", err, escaped)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte(`{"package": {"p": {"version": "1", "files": {"a/b": "c"}}}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		spec, err := Parse("p.hcl", data)
		if err != nil {
			return
		}
		for name := range spec.Files {
			if !filepath.IsLocal(name) {
				t.Errorf("accepted the file %q", name)
			}
		}
		if !validName(spec.Name) || len(remainingSteps(Progress{}, Rollout{Spec: spec, Revision: 1})) > 6 {
			t.Errorf("accepted %+v", spec)
		}
	})
}
