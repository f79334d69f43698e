package storage

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type facts = map[string]string

func run(t *testing.T, cfg setting.All) fingerprint.Result {
	t.Helper()
	return testenv.ResultOf(t, newFingerprinter(&cfg))
}

func TestStorage(t *testing.T) {
	data, err := filepath.EvalSymlinks(t.TempDir())
	testenv.Must(t, err)
	testenv.Must(t, os.Mkdir(filepath.Join(data, "alloc"), 0o755))
	cfg := setting.All{DataDir: data, Root: testenv.Tree(t, facts{"proc/self/mountinfo": "" +
		"1 0 0:0 / / rw - ext4 /dev/sda1 rw\n2 1 0:0 / " + data + "/alloc rw - zfs tank/alloc rw\n"})}
	testenv.CheckExactly(t, run(t, cfg), facts{"unique.storage.volume": "tank/alloc"})
	cfg.Client = setting.Client{AllocDir: data, DiskTotalMB: 2}
	testenv.CheckExactly(t, run(t, cfg), facts{"unique.storage.volume": "/dev/sda1", "unique.storage.bytestotal": "2097152"})
}

func TestFindMount(t *testing.T) {
	const mountinfo = `1 0 8:1 / / rw shared:1 - ext4 root rw
2 1 8:2 / /var/lib rw - xfs hidden rw
3 1 8:3 / /var rw - xfs var rw
4 1 0:40 / /my\040data rw - btrfs spaced rw
`
	for _, c := range []struct{ dir, device, want string }{
		{"/var/lib/nomad", "8:3", "var"},
		{"/my data/subvolume", "0:41", "spaced"},
		{"/my database", "0:41", "root"},
	} {
		if got := findMount(mountinfo, c.dir, c.device).source; got != c.want {
			t.Errorf("%s is on %q, want %q", c.dir, got, c.want)
		}
	}
}

func FuzzMountinfo(f *testing.F) {
	f.Add("1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 8:2 / /da rw shared:1 - xfs /dev/sdb rw", "data")
	f.Add(" - \n1 0 8:1 / /a\\040b rw - tmpfs  rw", "a b/\\040 - \n")
	escape := strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace
	f.Fuzz(func(t *testing.T, mountinfo, name string) {
		dir := filepath.Join("/", name)
		if point := findMount(mountinfo, dir, "8:1").point; point != "/" && !strings.HasPrefix(dir+"/", point+"/") {
			t.Fatalf("%q is not above %q", point, dir)
		}
		mountinfo += fmt.Sprintf("\n9 1 8:1 / %s rw - ext4 %[1]s rw\n", escape(dir))
		if got := findMount(mountinfo, dir, "8:1"); got.point != dir || got.source != dir {
			t.Fatalf("a new mount on %q loses to %+v", dir, got)
		}
	})
}

func TestThisMachineAgreesWithDF(t *testing.T) {
	df := strings.Fields(testenv.Output(t, "df", "-B1", "--output=source,size", "/dev/shm"))
	t.Setenv("PATH", "")
	cfg := setting.All{Root: "/", Client: setting.Client{AllocDir: "/dev/shm/not/made/yet"}}
	testenv.CheckResult(t, run(t, cfg), facts{"unique.storage.volume": df[len(df)-2], "unique.storage.bytestotal": df[len(df)-1]})
}

func TestAReadOnlyRootGivesWayToVar(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	mount := func(dir, size string) {
		testenv.Must(t, os.MkdirAll(dir, 0o755))
		testenv.Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size="+size))
		t.Cleanup(func() { testenv.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	}
	const size = "unique.storage.bytestotal"
	for _, target := range []string{"", "state/var", "/state/var", "link/var"} {
		root := t.TempDir()
		mount(root, "21m")
		testenv.Must(t, os.Symlink("/state", filepath.Join(root, "link")))
		mount(filepath.Join(root, cmp.Or(strings.Replace(target, "link", "state", 1), "var")), "64m")
		if target != "" {
			testenv.Must(t, os.Symlink(target, filepath.Join(root, "var")))
		}
		testenv.CheckResult(t, run(t, setting.All{Root: root}), facts{size: "22020096"})
		testenv.Must(t, unix.Mount("", root, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		result := run(t, setting.All{Root: root})
		testenv.CheckResult(t, result, facts{size: "67108864"})
		testenv.CheckUnknown(t, result, "unique.storage.volume") // this root has no procfs
		testenv.CheckResult(t, run(t, setting.All{Root: root, Client: setting.Client{AllocDir: root}}), facts{size: "22020096"})
	}
}
