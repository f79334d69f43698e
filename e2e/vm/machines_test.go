//go:build vm

package vm

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// TestGuests boots a guest of each architecture in ARCHES, one at a time.
func TestGuests(t *testing.T) {
	tests := map[string]func(*testing.T){"amd64": testAMD64, "arm64": testARM64}
	for arch := range strings.FieldsSeq(cmp.Or(os.Getenv("ARCHES"), "amd64 arm64")) {
		if tests[arch] == nil {
			t.Fatalf("ARCHES takes amd64 and arm64, not %q", arch)
		}
		t.Run(arch, tests[arch])
	}
}

func testAMD64(t *testing.T) {
	// NUMA node 2 has only memory, and node 3 is empty. The display is on node 1.
	g := boot(t, machine{arch: "amd64", qemu: "qemu-system-x86_64", console: "ttyS0", devices: commonDevices() + `
		-machine q35 -cpu Nehalem -smp 3,sockets=2,cores=2,maxcpus=4 -m 1024,slots=4,maxmem=4G
		-smbios type=1,manufacturer=Example,product=Guest
		-object memory-backend-ram,id=ram0,size=512M -numa node,nodeid=0,memdev=ram0 -numa cpu,node-id=0,socket-id=0
		-object memory-backend-ram,id=ram1,size=256M -numa node,nodeid=1,memdev=ram1 -numa cpu,node-id=1,socket-id=1
		-object memory-backend-ram,id=ram2,size=256M -numa node,nodeid=2,memdev=ram2
		-numa node,nodeid=3
		-device qemu-xhci
		-device pcie-root-port,id=slot3,chassis=3
		-device pcie-root-port,id=sriov,chassis=4 -device nvme-subsys,id=subsystem
		-device nvme,bus=sriov,serial=sriov,subsys=subsystem,sriov_max_vfs=2,sriov_vq_flexible=4,sriov_vi_flexible=2
		-device pxb-pcie,id=node1,bus=pcie.0,bus_nr=128,numa_node=1 -device pcie-root-port,id=display,bus=node1,chassis=5
		-device bochs-display,bus=display,romfile=`})
	g.expectAtStart(t, commonFacts+` cpu.arch=amd64 kernel.arch=x86_64 cpu.vendor=GenuineIntel cpu.modelname~Nehalem
		cpu.numcores=3 numa.node.count=3 numa.node0.cores=0-1 numa.node1.cores=2 !numa.node2.
		platform.vendor=Example platform.product=Guest`)
	g.follow(t, slices.Concat(cpuSteps(), memorySteps(), hostSteps(), linkSteps(), routeSteps(), bondSteps(), rdmaSteps(),
		pciSteps(), moreDeviceSteps(), gpuSteps(), storageSteps()))
}

// Without UEFI, this machine has no DMI and cannot be given more CPUs or memory.
// Its kernel has no Soft-RoCE.
func testARM64(t *testing.T) {
	g := boot(t, machine{arch: "arm64", qemu: "qemu-system-aarch64", console: "ttyAMA0", devices: commonDevices() + `
		-machine virt,gic-version=3 -cpu neoverse-n1 -smp 3 -m 1024
		-object memory-backend-ram,id=ram0,size=512M -numa node,nodeid=0,memdev=ram0,cpus=0-1
		-object memory-backend-ram,id=ram1,size=512M -numa node,nodeid=1,memdev=ram1,cpus=2`})
	g.expectAtStart(t, commonFacts+` cpu.arch=arm64 kernel.arch=aarch64 cpu.type=0x41:0xd0c cpu.features~asimd !cpu.frequency
		cpu.numcores=3 numa.node.count=2 numa.node0.cores=0-1 numa.node1.cores=2 platform.product=linux,dummy-virt`)
	g.follow(t, slices.Concat(cpuSteps()[:2], hostSteps(), bondSteps(), pciSteps()))
}

const commonFacts = `kernel.version=$(uname -r) memory.totalbytes=$boot_memory os.cgroups.version=2
	network.link.eth0.driver=virtio_net unique.network.link.eth3.mac=52:54:00:00:00:03 !network.interface !rdma. !gpu.`

// commonDevices are a disk, a balloon, two empty PCIe slots, and the NICs eth0 to eth3.
// Each netdev has a hub of its own, so it has a carrier and leads nowhere. Three are spare.
func commonDevices() string {
	var args strings.Builder
	args.WriteString(`-drive id=disk,if=none,format=raw,file=$DISK -device virtio-blk-pci,drive=disk -device virtio-balloon-pci
		-device pcie-root-port,id=slot1,chassis=1 -device pcie-root-port,id=slot2,chassis=2`)
	for i := range 7 {
		fmt.Fprintf(&args, " -netdev hubport,id=net%d,hubid=%[1]d", i)
	}
	for i := range 4 {
		fmt.Fprintf(&args, " -device virtio-net-pci,id=eth%d,netdev=net%[1]d,mac=52:54:00:00:00:0%[1]d,speed=1000,duplex=full,romfile=", i)
	}
	return args.String()
}
