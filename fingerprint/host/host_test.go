package host

import (
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/machine"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type facts = map[string]string

func run(t *testing.T, cfg setting.All) fingerprint.Result {
	t.Helper()
	return testenv.ResultOf(t, newFingerprinter(&cfg))
}

func runOn(t *testing.T, tree facts) fingerprint.Result {
	t.Helper()
	return run(t, setting.All{Root: testenv.Tree(t, tree)})
}

func TestOSReleaseCorpus(t *testing.T) {
	names := facts{"ID": "os.name", "VERSION_ID": "os.version"}
	for path, rows := range testenv.Expected(t, "os-release") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want := facts{}
			for key, value := range rows {
				want[names[key]] = value
			}
			testenv.CheckResult(t, runOn(t, facts{"etc/os-release": testenv.Read(t, path)}), want)
		})
	}
}

func TestOSReleaseStaysUnderTheRoot(t *testing.T) {
	const release = "# ID=no\r\nID='odd'\r\nVERSION_ID=\"1.2\"\r\n"
	for name, tree := range map[string]facts{
		"absolute link":    {"etc/os-release": "-> /usr/lib/os-release", "usr/lib/os-release": release},
		"linked directory": {"etc/os-release": "-> static/os-release", "etc/static": "-> /store/etc", "store/etc/os-release": release},
		"climbing link":    {"etc/os-release": "-> ../../../../../../../release", "release": release},
		"stray bytes":      {"etc/os-release": "NAME=\"Caf\xe9\"\n\xff\n" + release + "\x00"},
		"fallback":         {"usr/lib/os-release": release},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.CheckResult(t, runOn(t, tree), facts{"os.name": "odd", "os.version": "1.2"})
		})
	}
	testenv.CheckResult(t, runOn(t, facts{"etc/os-release": "-> /etc/os-release"}), facts{"os.name": ""}, "too many levels")

	root := testenv.Tree(t, facts{"etc/hosts": "", "proc/sys/kernel/hostname": "gpu-07\n"})
	testenv.Must(t, unix.Mkfifo(filepath.Join(root, "etc/os-release"), 0o644))
	testenv.CheckResult(t, run(t, setting.All{Root: root}), facts{"os.name": "", "unique.hostname": "gpu-07"}, "FIFO")
}

func FuzzOSRelease(f *testing.F) {
	f.Add("ID=debian\nVERSION_ID=\"13\"")
	f.Add("\ufeff# a=b\r\n ID='x' \n=\nID")
	root := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		read := func(text string) (map[string]string, error) {
			testenv.Write(t, filepath.Join(root, "etc/os-release"), text)
			return machine.OSRelease(files.NewTree(root))
		}
		want, err := read("\n" + text)
		if err != nil {
			return
		}
		want["ID"] = "last"
		if got, err := read("\n" + text + "\nID=\"last\"\n"); err != nil || !maps.Equal(got, want) {
			t.Fatalf("a last line gives %q, %v; want %q", got, err, want)
		}
	})
}

func TestThisMachineAgreesWithUname(t *testing.T) {
	uname := func(flag string) string { return testenv.Output(t, "uname", flag) }
	want := facts{"kernel.version": uname("-r"), "kernel.arch": uname("-m"), "unique.hostname": uname("-n")}
	t.Setenv("PATH", "")
	testenv.CheckResult(t, run(t, setting.All{Root: "/"}), want)
}

func TestEmptyRoot(t *testing.T) {
	testenv.CheckResult(t, runOn(t, nil), facts{"os.name": "", "kernel.name": "linux"})
}

func TestWhatCannotBeReadIsUnknown(t *testing.T) {
	if unknown := runOn(t, facts{"etc/os-release": "-> os-release"}).Unknown; !slices.Contains(unknown, "os.name") {
		t.Errorf("with an unreadable os-release, unknown = %q", unknown)
	}
	if unknown := runOn(t, nil).Unknown; slices.Contains(unknown, "os.name") {
		t.Errorf("with no os-release, unknown = %q", unknown)
	}
}
