package worker

import (
	"path"

	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/machine"
	"github.com/whorl-agent/whorl/internal/nfd"
)

// namedInstance has a device's name, and those of the files that it has.
func namedInstance(device machine.Device, files ...string) nfd.Instance {
	attributes := map[string]string{"name": device.Name}
	for _, file := range files {
		if value, found := device.Find(file); found {
			attributes[path.Base(file)] = value
		}
	}
	return nfd.Instance{Attributes: attributes}
}

func readNetwork(r *reading) {
	links, found := machine.Links(r.tree)
	if !found {
		return
	}
	var hardware, virtual []nfd.Instance
	for _, link := range links {
		if link.IsVirtual() {
			virtual = append(virtual, namedInstance(link.Device, "operstate", "speed", "mtu"))
			continue
		}
		instance := namedInstance(link.Device, "operstate", "speed", "mtu", "device/sriov_numvfs", "device/sriov_totalvfs")
		if link.IsLosingVFs("device", instance.Attributes["sriov_numvfs"]) {
			r.recheckAt(r.now.Add(machine.VFRecheck))
		}
		hardware = append(hardware, instance)
	}
	r.setInstances("network.device", hardware)
	r.setInstances("network.virtual", virtual)
}

func networkLabels(r *reading) map[string]string {
	labels := map[string]string{}
	for _, link := range r.instances("network.device") {
		setIf(labels, "sriov.capable", collect.Number(link.Attributes["sriov_totalvfs"]) > 0)
		setIf(labels, "sriov.configured", collect.Number(link.Attributes["sriov_numvfs"]) > 0)
	}
	return labels
}

func readStorage(r *reading) {
	devices, found := machine.BlockDevices(r.tree)
	if !found {
		return
	}
	var disks []nfd.Instance
	for _, device := range devices {
		disks = append(disks, namedInstance(device.Device, "queue/dax", "queue/rotational", "queue/nr_zones", "queue/zoned"))
	}
	r.setInstances("storage.block", disks)
}

func storageLabels(r *reading) map[string]string {
	labels := map[string]string{}
	for _, disk := range r.instances("storage.block") {
		setIf(labels, "nonrotationaldisk", disk.Attributes["rotational"] == "0")
	}
	return labels
}
