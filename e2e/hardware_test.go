package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func (m *machine) factsUnder(root string, prefixes ...string) map[string]string {
	m.t.Helper()
	facts := decoded[client.Node](m.whorl(0, "fingerprint", "-json", "-root", root)).Attributes
	maps.DeleteFunc(facts, func(key, _ string) bool {
		for _, prefix := range prefixes {
			if strings.HasPrefix(key, prefix) {
				return false
			}
		}
		return true
	})
	return facts
}

func pairs(text string) map[string]string {
	facts := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(pair, "=")
		facts[key] = value
	}
	return facts
}

func TestHardwareFactsStayAsContainersComeAndGo(t *testing.T) {
	t.Parallel()
	m, root := newMachine(t), testenv.NFDMachine(t, "gpu-server")
	want := pairs(`
		block.nvme.present=true block.ssd.present=false block.hdd.present=false block.pmem.present=false
		hugepages.1Gi.count=0 hugepages.2Mi.count=4096 hugepages.totalbytes=8589934592 iommu.enabled=true iommu.type=amd
		kernel.module.amdgpu.loaded=false kernel.module.ib_uverbs.loaded=true kernel.module.kvm.loaded=true
		kernel.module.nvidia.loaded=true kernel.module.nvidia_peermem.loaded=true kernel.module.vfio_pci.loaded=false
		sriov.numvfs=2 sriov.totalvfs=144 sriov.display.10de.numvfs=0 sriov.display.10de.totalvfs=128
		sriov.network.15b3.numvfs=2 sriov.network.15b3.totalvfs=16 usb.count=1 usb.0b1f.count=1 usb.0b1f.devices=03ee`)
	check := func() {
		t.Helper()
		if diff := cmp.Diff(want, m.factsUnder(root, "block.", "hugepages.", "iommu.", "kernel.module.", "kernel.config.", "sriov.", "usb.")); diff != "" {
			t.Errorf("-want +got:\n%s", diff)
		}
	}
	check()

	for name, place := range map[string]string{
		"loop7": "virtual/block", "rbd0": "rbd/0/block", "sdx": "platform/host3/session1/target3:0:0/3:0:0:1/block",
		"sdy": "pci0000:00/0000:00:14.0/usb2/2-2/2-2:1.0/host0/block",
	} {
		testenv.Write(t, filepath.Join(root, "sys/devices", place, name, "queue/rotational"), "1\n")
		testenv.Must(t, os.Symlink("../devices/"+place+"/"+name, filepath.Join(root, "sys/block", name)))
	}
	modules, pool := filepath.Join(root, "proc/modules"), filepath.Join(root, "sys/kernel/mm/hugepages/hugepages-2048kB")
	testenv.Write(t, modules, testenv.Read(t, modules)+"xt_conntrack 12288 1 - Live 0x0\nveth 45056 0 - Live 0x0\n")
	testenv.Write(t, pool+"/nr_hugepages", "4102\n")
	testenv.Write(t, pool+"/surplus_hugepages", "6\n")
	check()
}

func TestHardwareSettingsReachTheRest(t *testing.T) {
	t.Parallel()
	m := watched(t)
	m.fillRoot(map[string]string{
		"proc/sys/kernel/osrelease": "6.1\n", "proc/modules": "nvidia_uvm 1 0 - Live 0x0\nnvidia_drm 1 0 - Unloading 0x0\nveth 1 0 - Live 0x0\n",
		"lib/modules/6.1/modules.builtin": "kernel/drivers/md/dm-mod.ko\n",
		"proc/config.gz":                  testenv.Gzip(t, "CONFIG_HZ=250\nCONFIG_KVM=m\n# CONFIG_PREEMPT_RT is not set\nCONFIG_LSM=\"bpf\"\n"),
		"sys/block/sda/device/model":      "Disk  \n", "sys/block/sda/size": "8\n", "sys/block/sda/queue/rotational": "1\n",
		"sys/block/sdb/device/model": "Other\n", "sys/block/sdb/queue/rotational": "0\n",
		"sys/bus/usb/devices/1-1/idVendor": "046d\n", "sys/bus/usb/devices/1-1/idProduct": "c31c\n", "sys/bus/usb/devices/1-1/bDeviceClass": "03\n",
		"sys/kernel/mm/hugepages/hugepages-64kB/nr_hugepages": "0\n",
	})
	a := &agent{m.background("agent", "-root", m.path("root")).logs("agent ready"), m.client()}
	a.expect("kernel.module.kvm.loaded=false", "!kernel.config.", "!block.device.", "!usb.", "block.ssd.present=true", "hugepages.64Ki.count=0")

	m.write("root/sys/kernel/mm/hugepages/hugepages-64kB/nr_hugepages", "2\n")
	a.expect("hugepages.64Ki.count=2", "hugepages.totalbytes=131072")

	m.configure(`kernel { modules = ["nvidia*", "dm-mod", "tun"], options = ["CONFIG_HZ", "PREEMPT_RT", "L*"] }
		block { devices = ["*a"] }, usb { ignore_classes = [] }`)
	a.reload()
	a.expectNow("kernel.module.nvidia_uvm.loaded=true", "kernel.module.dm_mod.loaded=true", "kernel.module.tun.loaded=false",
		"!kernel.module.nvidia_drm.", "!kernel.module.veth.", "!kernel.module.kvm.",
		"kernel.config.HZ=250", "kernel.config.PREEMPT_RT=n", "kernel.config.LSM=bpf", "!kernel.config.KVM",
		"block.device.sda.kind=hdd", "block.device.sda.model=Disk", "block.device.sda.totalbytes=4096", "!block.device.sdb.", "usb.046d.devices=c31c")

	m.configure(`kernel { options = ["KVM"] }`)
	a.reload()
	a.expectNow("kernel.config.KVM=m", "!kernel.config.HZ")

	m.configure(`kernel { options = ["HZ=250"], modules = ["a b"] }, usb { ignore_classes = ["hub"] }`)
	m.whorl(1, "validate").logs(`"HZ=250" is not a kernel option's name`, `"a b" is not a module's name`, `"hub" is not a USB class`)
}

func TestAProgramReplacesAHardwareSource(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`fingerprinter "usb" { command = ["/bin/echo", "count=mine"] }`)
	if diff := cmp.Diff(pairs("usb.count=mine"), m.factsUnder(testenv.NFDMachine(t, "homelab"), "usb.")); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}
