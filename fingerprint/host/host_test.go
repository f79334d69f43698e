package host

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type (
	facts       = map[string]string
	constructor func(*setting.All) fingerprint.Fingerprinter
)

func run(t *testing.T, build constructor, cfg setting.All) fingerprint.Result {
	t.Helper()
	result, err := build(&cfg).Fingerprint(t.Context())
	testenv.Must(t, err)
	return result
}

func runOn(t *testing.T, build constructor, tree facts) fingerprint.Result {
	t.Helper()
	return run(t, build, setting.All{Root: testenv.Tree(t, tree)})
}

func checkAll(t *testing.T, result fingerprint.Result, want facts) {
	t.Helper()
	if diff := cmp.Diff(fingerprint.Result{Facts: want}, result); diff != "" {
		t.Error(diff)
	}
}

func TestThisMachineAgreesWithItsTools(t *testing.T) {
	ask := func(program string, args ...string) string {
		out, err := exec.Command(testenv.Program(t, program), args...).Output()
		testenv.Must(t, err)
		return strings.TrimSpace(string(out))
	}
	system := facts{"kernel.version": ask("uname", "-r"), "kernel.arch": ask("uname", "-m"), "unique.hostname": ask("uname", "-n")}
	cpu := facts{"cpu.numcores": ask("getconf", "_NPROCESSORS_ONLN")}
	df := strings.Fields(ask("df", "-B1", "--output=source,size", "/dev/shm"))
	t.Setenv("PATH", "")

	cfg := setting.All{Root: "/", Client: setting.Client{AllocDir: "/dev/shm/not/made/yet"}}
	testenv.CheckResult(t, run(t, System, cfg), system)
	testenv.CheckResult(t, run(t, CPU, cfg), cpu)
	testenv.CheckResult(t, run(t, Storage, cfg), facts{"unique.storage.volume": df[len(df)-2], "unique.storage.bytestotal": df[len(df)-1]})
}

func TestEmptyRoot(t *testing.T) {
	for _, build := range []constructor{Cgroup, PCI, Platform, Meta} {
		checkAll(t, runOn(t, build, nil), facts{})
	}
	testenv.CheckResult(t, runOn(t, CPU, nil), facts{"cpu.numcores": ""}, "proc/cpuinfo")
	testenv.CheckResult(t, runOn(t, Memory, nil), facts{"memory.totalbytes": ""}, "proc/meminfo")
	testenv.CheckResult(t, runOn(t, System, nil), facts{"os.name": "", "kernel.name": "linux"})
}

func TestOSReleaseCorpus(t *testing.T) {
	names := facts{"ID": "os.name", "VERSION_ID": "os.version"}
	for path, rows := range testenv.Expected(t, "os-release") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want := facts{}
			for key, value := range rows {
				want[names[key]] = value
			}
			testenv.CheckResult(t, runOn(t, System, facts{"etc/os-release": testenv.Read(t, path)}), want)
		})
	}
}

func TestOSReleaseStaysUnderTheRoot(t *testing.T) {
	const release = "# ID=no\r\nID='odd'\r\nVERSION_ID=\"1.2\"\r\n"
	for name, tree := range map[string]facts{
		"absolute link": {"etc/os-release": "-> /usr/lib/os-release", "usr/lib/os-release": release},
		"linked folder": {"etc/os-release": "-> static/os-release", "etc/static": "-> /store/etc", "store/etc/os-release": release},
		"climbing link": {"etc/os-release": "-> ../../../../../../../release", "release": release},
		"fallback":      {"usr/lib/os-release": release},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.CheckResult(t, runOn(t, System, tree), facts{"os.name": "odd", "os.version": "1.2"})
		})
	}
	testenv.CheckResult(t, runOn(t, System, facts{"etc/os-release": "-> /etc/os-release"}), facts{"os.name": ""}, "too many levels")

	root := testenv.Tree(t, facts{"etc/hosts": "", "proc/sys/kernel/hostname": "gpu-07\n"})
	testenv.Must(t, unix.Mkfifo(filepath.Join(root, "etc/os-release"), 0o644))
	testenv.CheckResult(t, run(t, System, setting.All{Root: root}), facts{"os.name": "", "unique.hostname": "gpu-07"}, "FIFO")
}

func TestMemory(t *testing.T) {
	cfg := setting.All{Root: testenv.Tree(t, facts{"proc/meminfo": "MemTotal:   16384 kB\nMemFree:  1 kB\n"})}
	checkAll(t, run(t, Memory, cfg), facts{"memory.totalbytes": "16777216"})
	cfg.Client.MemoryTotalMB = 3
	checkAll(t, run(t, Memory, cfg), facts{"memory.totalbytes": "3145728"})
}

func TestStorage(t *testing.T) {
	data, err := filepath.EvalSymlinks(t.TempDir())
	testenv.Must(t, err)
	testenv.Must(t, os.Mkdir(filepath.Join(data, "alloc"), 0o755))
	cfg := setting.All{DataDir: data, Root: testenv.Tree(t, facts{"proc/self/mountinfo": "" +
		"1 0 0:0 / / rw - ext4 /dev/sda1 rw\n2 1 0:0 / " + data + "/alloc rw - zfs tank/alloc rw\n"})}
	checkAll(t, run(t, Storage, cfg), facts{"unique.storage.volume": "tank/alloc"})
	cfg.Client = setting.Client{AllocDir: data, DiskTotalMB: 2}
	checkAll(t, run(t, Storage, cfg), facts{"unique.storage.volume": "/dev/sda1", "unique.storage.bytestotal": "2097152"})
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

func TestCgroup(t *testing.T) {
	const dir = "sys/fs/cgroup/"
	checkAll(t, runOn(t, Cgroup, facts{dir + "cgroup.controllers": "pids cpu\n"}),
		facts{"os.cgroups.version": "2", "os.cgroups.controllers": "cpu,pids"})
	checkAll(t, runOn(t, Cgroup, facts{
		dir + "unified/cgroup.controllers": "", dir + "cpu,cpuacct/tasks": "", dir + "cpu": "-> cpu,cpuacct", dir + "memory/tasks": "",
	}), facts{"os.cgroups.version": "1", "os.cgroups.controllers": "cpu,memory"})
}

func TestPCI(t *testing.T) {
	tree := facts{}
	for address, ids := range map[string][3]string{
		"00": {"060000", "8086", "09a2"},
		"01": {"030200", "10de", "2330"},
		"02": {"030200", "10de", "2330"},
		"03": {"030000", "10de", "1b06"},
		"04": {"020700", "15b3", "1021"},
		"05": {"120000", "1da3", "1020"},
	} {
		for i, file := range []string{"class", "vendor", "device"} {
			tree["sys/bus/pci/devices/0000:"+address+":00.0/"+file] = "0x" + ids[i] + "\n"
		}
	}
	checkAll(t, runOn(t, PCI, tree), facts{
		"pci.count":              "6",
		"pci.display.10de.count": "3", "pci.display.10de.devices": "1b06,2330",
		"pci.network.15b3.count": "1", "pci.network.15b3.devices": "1021",
		"pci.accelerator.1da3.count": "1", "pci.accelerator.1da3.devices": "1020",
	})
}

func TestPlatform(t *testing.T) {
	const vendor, product = "sys/class/dmi/id/sys_vendor", "sys/class/dmi/id/product_name"
	checkAll(t, runOn(t, Platform, facts{vendor: "Amazon EC2\n", product: "p5.48xlarge\n"}), facts{
		"platform.vendor": "Amazon EC2", "platform.product": "p5.48xlarge",
		"platform.cloud": "aws", "platform.aws.instance-type": "p5.48xlarge",
	})
	checkAll(t, runOn(t, Platform, facts{vendor: "To Be Filled By O.E.M.\n", product: "Default string\n"}), facts{})
	checkAll(t, runOn(t, Platform, facts{"sys/firmware/devicetree/base/model": "Raspberry Pi 4\x00"}),
		facts{"platform.product": "Raspberry Pi 4"})
	for cloud, tree := range map[string]facts{
		"":             {vendor: "Microsoft Corporation", product: "Virtual Machine"},
		"azure":        {vendor: "Microsoft Corporation", "sys/class/dmi/id/chassis_asset_tag": "7783-7084-3265-9085-8269-3286-77"},
		"gce":          {vendor: "Google", product: "Google Compute Engine"},
		"aws":          {vendor: "Xen", product: "HVM domU", "sys/class/dmi/id/bios_version": "4.11.amazon"},
		"digitalocean": {vendor: "DigitalOcean"},
	} {
		testenv.CheckResult(t, runOn(t, Platform, tree), facts{"platform.cloud": cloud, "platform.aws.instance-type": ""})
	}
}

func TestMeta(t *testing.T) {
	cfg := setting.All{Datacenter: "dc1", Client: setting.Client{NodePool: "gpu", Meta: facts{"rack": "r12", "a.b": ""}}}
	checkAll(t, run(t, Meta, cfg), facts{"meta.rack": "r12", "meta.a.b": "", "node.pool": "gpu", "node.datacenter": "dc1"})
}
