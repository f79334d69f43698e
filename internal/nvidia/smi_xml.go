package nvidia

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"slices"
	"strconv"
	"strings"
)

// smiLog is the output of "nvidia-smi -q -x".
type smiLog struct {
	DriverVersion string   `xml:"driver_version"`
	CUDAVersion   string   `xml:"cuda_version"`
	GPUs          []smiGPU `xml:"gpu"`
}

type smiGPU struct {
	ID         string     `xml:"id,attr"`
	BusID      string     `xml:"pci>pci_bus_id"`
	Name       string     `xml:"product_name"`
	UUID       string     `xml:"uuid"`
	Recovery   string     `xml:"gpu_recovery_action"`
	Memory     string     `xml:"fb_memory_usage>total"`
	MIGMode    string     `xml:"mig_mode>current_mig"`
	MIGDevices []struct{} `xml:"mig_devices>mig_device"`
	Fabric     smiFabric  `xml:"fabric"`
}

type smiFabric struct {
	State          string `xml:"state"`
	Status         string `xml:"status"`
	Cluster        string `xml:"clusterUuid"`
	Clique         string `xml:"cliqueId"`
	Summary        string `xml:"health>summary"`
	Bandwidth      string `xml:"health>bandwidth"`
	RouteUnhealthy string `xml:"health>route_unhealthy"`
}

func parseSMI(output []byte) (answer, error) {
	start := bytes.Index(output, []byte("<nvidia_smi_log"))
	if start < 0 {
		return answer{}, errors.New("it has no nvidia_smi_log element")
	}
	// The report holds the names of other people's processes, and one odd name
	// must not cost the facts. Map also replaces invalid UTF-8.
	decoder := xml.NewDecoder(bytes.NewReader(bytes.Map(func(r rune) rune {
		if r < ' ' && r != '\n' {
			return ' '
		}
		return r
	}, output[start:])))
	decoder.Strict = false
	var log smiLog
	if err := decoder.Decode(&log); err != nil {
		return answer{}, err
	}
	a := answer{DriverVersion: versionIn(log.DriverVersion), CUDAVersion: versionIn(log.CUDAVersion)}
	for _, g := range log.GPUs {
		a.GPUs = append(a.GPUs, g.gpu())
	}
	return a, nil
}

func (g smiGPU) gpu() GPU {
	gpu := GPU{PCI: cmp.Or(pciAddress(g.BusID), pciAddress(g.ID)), Model: smiValue(g.Name), UUID: smiValue(g.UUID)}
	for _, text := range []string{g.Name, g.UUID, g.Memory, g.MIGMode} {
		if text = strings.Trim(text, "[] \n"); meansLost(text) {
			gpu.Problem = "nvidia-smi says: " + text
			return gpu
		}
	}
	switch action := snakeCase(g.Recovery); {
	case strings.HasSuffix(action, "reset"):
		gpu.Problem = needsReset
		return gpu
	case strings.HasSuffix(action, "reboot"):
		gpu.Problem = needsReboot
		return gpu
	}
	gpu.Usable = true
	if mib, err := strconv.ParseUint(strings.TrimSuffix(smiValue(g.Memory), " MiB"), 10, 64); err == nil {
		gpu.MemoryMiB = mib
	}
	// N/A is a GPU that has no MIG.
	if mode := strings.TrimSpace(g.MIGMode); mode == "Enabled" || mode == "Disabled" || mode == "N/A" {
		gpu.MIGEnabled = new(mode == "Enabled")
	}
	if len(g.MIGDevices) > 0 {
		gpu.MIGProfiles = slices.Repeat([]string{unknownProfile}, len(g.MIGDevices))
	}
	gpu.Fabric = g.Fabric.fabric()
	return gpu
}

func (f smiFabric) fabric() Fabric {
	switch state := FabricState(snakeCase(f.State)); {
	case state == FabricNotStarted, state == FabricInProgress:
		return Fabric{State: state}
	case state != FabricCompleted:
		return Fabric{}
	case snakeCase(f.Status) != "success":
		return Fabric{State: FabricFailed, Failure: strings.TrimSpace(f.Status)}
	}
	return Fabric{State: FabricCompleted, Clique: cliqueName(snakeCase(smiValue(f.Cluster)), smiValue(f.Clique)), Health: f.health()}
}

func (f smiFabric) health() FabricHealth {
	switch summary := FabricHealth(snakeCase(f.Summary)); {
	case summary == FabricHealthy, summary == FabricLimited, summary == FabricUnhealthy:
		return summary
	// With no summary, the details can show a fault but cannot rule one out.
	case snakeCase(f.RouteUnhealthy) == "true":
		return FabricUnhealthy
	case snakeCase(f.Bandwidth) == "degraded":
		return FabricLimited
	}
	return ""
}

// smiValue returns "" for the texts that nvidia-smi prints in place of a value.
func smiValue(text string) string {
	text = strings.Trim(text, "[] \n")
	if meansLost(text) || slices.Contains([]string{"N/A", "Not Supported", "Unknown Error", "Insufficient Permissions"}, text) {
		return ""
	}
	return text
}

func meansLost(text string) bool { return text == "GPU is lost" || text == "GPU requires reset" }

func snakeCase(text string) string { return strings.Join(strings.Fields(strings.ToLower(text)), "_") }
