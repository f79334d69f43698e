package host

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func FuzzCPUInfo(f *testing.F) {
	f.Add("processor : 1\nmodel name : X @ 2.50GHz\nflags : tsc fpu\nbogomips : NaN\n\nprocessor : 0\n")
	f.Add("processor 3: version = FF\ncpu MHz static : 5200\n")
	f.Add("CPU implementer : 0x41\nCPU part : 0xd0c\nisa : rv64_zicsr")
	f.Fuzz(func(t *testing.T, text string) {
		info := parseCPUInfo(text)
		if !slices.IsSorted(info.ids) || info.ratedMHz() < 0 {
			t.Fatalf("CPUs %v at %d MHz", info.ids, info.ratedMHz())
		}
		// Each CPU repeats the lines of the last, which must add nothing.
		twice := parseCPUInfo(text + "\n" + text)
		if !slices.Equal(twice.ids, info.ids) || !slices.Equal(twice.features(), info.features()) || twice.ratedMHz() != info.ratedMHz() {
			t.Fatalf("once: %v; twice: %v", info, twice)
		}
	})
}

func FuzzCPUList(f *testing.F) {
	for _, seed := range []string{"", "0-3,8", "0,1,2", "3-1", "1,1", "65535", "0-4294967295"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		ids := parseCPUList(list)
		if len(ids) > maxCPUs || !slices.Equal(ids, sortedSet(slices.Clone(ids))) {
			t.Fatalf("%q is not read as a bounded, sorted set", list)
		}
		if written := formatCPUList(ids); !slices.Equal(parseCPUList(written), ids) || len(written) > len(list) {
			t.Fatalf("%q is written as %q", list, written)
		}
	})
}

func FuzzOSRelease(f *testing.F) {
	f.Add("ID=debian\nVERSION_ID=\"13\"")
	f.Add("\ufeff# a=b\r\n ID='x' \n=\nID")
	root := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		read := func(text string) (map[string]string, error) {
			testenv.Write(t, filepath.Join(root, "etc/os-release"), text)
			return readOSRelease(files.NewTree(root))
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

func FuzzMeminfo(f *testing.F) {
	f.Add("MemFree: 1 kB\nMemTotal:  16384 kB\n")
	f.Add("MemTotal: 9007199254740993 kB")
	f.Fuzz(func(t *testing.T, text string) {
		if total := memTotal(text); total < 0 || total > 0 && !strings.Contains(text, "MemTotal:") {
			t.Errorf("read %d bytes", total)
		}
	})
}
