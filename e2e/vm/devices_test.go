//go:build vm

package vm

func pciSteps() []step {
	return []step{
		{name: "a NIC is plugged in", monitor: "device_add virtio-net-pci,id=nic,bus=slot1,netdev=net4,mac=52:54:00:00:00:04,romfile=",
			want: "pci.network.1af4.count=5 network.link.eth4.driver=virtio_net unique.network.link.eth4.mac=52:54:00:00:00:04"},
		{name: "an NVMe drive is plugged in", monitor: "device_add nvme,id=ssd,bus=slot2,serial=drive",
			shell: "modprobe nvme; await 'grep drive /sys/class/nvme/*/serial'",
			want:  "pci.storage.1b36.count=$(ls /sys/class/nvme | wc -l) pci.storage.1b36.devices=0010"},
	}
}

// These follow pciSteps, on amd64.
func moreDeviceSteps() []step {
	const (
		e1000e = "basename $(pci 8086 10d3) >/sys/bus/pci/drivers/e1000e/"
		sriov  = "cd $(pci 1b36 0010); "
	)
	return []step{
		{name: "a NIC is unplugged", monitor: "device_del nic", want: "pci.network.1af4.count=4 !network.link.eth4."},
		{name: "an NVMe drive is unplugged", monitor: "device_del ssd", want: "pci.storage.1b36.count=1"},
		{name: "virtual functions are made", shell: sriov + "echo 0 >sriov_drivers_autoprobe; echo 2 >sriov_numvfs",
			want: "pci.storage.1b36.count=1 pci.count=$(ls /sys/bus/pci/devices | wc -l)"},
		{name: "virtual functions are removed", shell: sriov + "echo 0 >sriov_numvfs", want: "pci.count=$(ls /sys/bus/pci/devices | wc -l)"},
		{name: "a NIC with no driver is plugged in", monitor: "device_add e1000e,bus=slot3,netdev=net5,romfile=",
			want: "pci.network.8086.count=1 pci.network.8086.devices=10d3 !network.link.eth4."},
		{name: "a driver is loaded", shell: "modprobe e1000e", want: "network.link.eth4.driver=e1000e"},
		{name: "a driver is unbound", shell: e1000e + "unbind", want: "pci.network.8086.count=1 !network.link.eth4."},
		{name: "a driver is bound", shell: e1000e + "bind", want: "network.link.eth4.driver=e1000e"},
		{name: "a PCI function is removed", shell: "echo 1 >$(pci 8086 10d3)/remove", want: "!pci.network.8086. !network.link.eth4."},
		{name: "the PCI bus is scanned again", shell: "echo 1 >/sys/bus/pci/rescan", want: "pci.network.8086.count=1 network.link.eth4.driver=e1000e"},
		{name: "a USB NIC is plugged in", monitor: "device_add usb-net,id=usb,netdev=net6", shell: "modprobe -a xhci-pci cdc_ether",
			want: "network.link.usb0.driver=cdc_ether"},
		{name: "a USB NIC is unplugged", monitor: "device_del usb", want: "!network.link.usb0."},
	}
}

// QEMU's display stands in for a GPU, with NVIDIA's vendor ID mounted over its own.
func gpuSteps() []step {
	const display = "$(pci 1234 1111)"
	return []step{
		{name: "a GPU with no driver appears",
			shell: "disguise " + display + " vendor 0x10de; disguise " + display + " class 0x030200; echo change >" + display + "/uevent",
			want:  "pci.display.10de.count=1 gpu.detected=1 gpu.count=0 gpu.0.usable=false gpu.0.numa_node=1"},
		{name: "a GPU falls off the bus", shell: "echo 1 >" + display + "/remove", want: "!pci.display. !gpu."},
	}
}
