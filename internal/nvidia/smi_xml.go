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
	ID             string `xml:"id,attr"`
	BusID          string `xml:"pci>pci_bus_id"`
	Name           string `xml:"product_name"`
	UUID           string `xml:"uuid"`
	Recovery       string `xml:"gpu_recovery_action"`
	ResetRequired  string `xml:"gpu_reset_status>reset_required"` // older drivers have this instead
	Memory         string `xml:"fb_memory_usage>total"`
	MIGMode        string `xml:"mig_mode>current_mig"`
	Virtualization string `xml:"gpu_virtualization_mode>virtualization_mode"`
	MIG            struct {
		Text    string         `xml:",chardata"`
		Devices []smiMIGDevice `xml:"mig_device"`
	} `xml:"mig_devices"`
	Fabric smiFabric `xml:"fabric"`
	smiFaults
}

func parseSMI(output []byte, details bool) (answer, error) {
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
	for i, g := range log.GPUs {
		d := g.read()
		if details {
			d.readDetails(g)
		}
		gpu, warnings := d.finish(i)
		a.GPUs, a.Warnings = append(a.GPUs, gpu), append(a.Warnings, warnings...)
	}
	return a, nil
}

// smiDevice fills in one GPU from the fields of nvidia-smi.
type smiDevice struct {
	device
	answered bool // some field had a value
}

func (g smiGPU) read() *smiDevice {
	d := &smiDevice{device: device{source: sourceSMI}}
	d.gpu.PCI = cmp.Or(pciAddress(g.BusID), pciAddress(g.ID))
	d.gpu.Model = d.field("name", g.Name, notAnError)
	d.gpu.UUID = d.field("UUID", g.UUID, isUUID)
	d.gpu.MemoryMiB, _ = strconv.ParseUint(strings.TrimSuffix(d.field("memory", g.Memory, isMiB), " MiB"), 10, 64)
	d.readMIG(g)
	d.readFabric(g.Fabric)
	d.readRecoveryAction(g)
	d.readHealth(g.smiFaults)
	if !d.answered && d.gpu.Fabric.State == "" && d.gpu.Problem == "" {
		d.gpu.Problem, d.gpu.Unreachable = "nvidia-smi lists it, but gives no value for it", true
	}
	return d
}

// field returns the value of a field that a working GPU answers, or "".
func (d *smiDevice) field(what, text string, valid func(string) bool) string {
	value, status := smiStatus(text, valid)
	if !d.require(what, status, smiCause(value, status)) {
		return ""
	}
	d.answered = true
	return value
}

func smiCause(text string, status queryStatus) string {
	if status == queryLost {
		return "nvidia-smi says: " + text
	}
	return text
}

func (d *smiDevice) readMIG(g smiGPU) {
	validMode := oneOf("enabled", "disabled")
	// N/A is a GPU that has no MIG. With no such field, the driver is too old to say.
	text, status := smiStatus(g.MIGMode, validMode)
	if mode := d.field("MIG mode", g.MIGMode, validMode); mode != "" || status == queryUnsupported && text != "" {
		d.gpu.MIGEnabled, d.migCapable = new(snakeCase(mode) == "enabled"), mode != ""
	}
	if len(g.MIG.Devices) > 0 {
		d.gpu.MIGProfiles = slices.Repeat([]string{UnknownProfile}, len(g.MIG.Devices))
	} else if snakeCase(text) == "enabled" {
		d.gpu.MIGUnlisted = d.field("MIG devices", g.MIG.Text, oneOf("none")) == ""
	}
}

func (d *smiDevice) readRecoveryAction(g smiGPU) {
	action := snakeCase(d.field("recovery action", g.Recovery, func(text string) bool {
		action := snakeCase(text)
		return action == "none" || action == "drain_p2p" || strings.Contains(action, "imex") ||
			strings.HasSuffix(action, "reset") || strings.HasSuffix(action, "reboot")
	}))
	if value, status := smiStatus(g.Recovery, notAnError); status == queryDenied {
		d.evidence("recovery action", status, value)
	}
	d.degradeIf(action == "drain_p2p", needsP2PDrain)
	d.degradeIf(strings.Contains(action, "imex"), needsIMEXRecovery)
	required := snakeCase(d.field("reset status", g.ResetRequired, oneOf("yes", "no")))
	switch {
	case strings.HasSuffix(action, "reboot"):
		d.gpu.Problem = needsReboot
	case strings.HasSuffix(action, "reset"), required == "yes":
		d.gpu.Problem = needsReset
	}
}
