package nvidia

import (
	"path"
	"strings"
	"testing"
)

func verdicts(gpus ...GPU) (lines []string) {
	for _, gpu := range gpus {
		lines = append(lines, strings.TrimSpace(string(gpu.Health)+map[bool]string{true: " usable"}[gpu.Usable]+" "+gpu.Reason))
	}
	return lines
}

func TestSMIHealth(t *testing.T) {
	const degraded, unknown = "degraded usable ", "unknown usable nvidia-smi cannot read its "
	for field, want := range map[string]string{
		"remapped_rows>remapped_row_failure=Yes":           "failed " + remappingFailed,
		"ecc_errors>aggregate>sram_threshold_exceeded=Yes": "failed " + sramOverThreshold,
		"ecc_errors>unrepairable_memory=Yes":               "failed " + memoryUnrepairable,
		"remapped_rows=GPU requires reset":                 "failed nvidia-smi says: GPU requires reset",
		"remapped_rows>remapped_row_pending=Yes":           degraded + remappingPending,
		"retired_pages>pending_retirement=Yes":             degraded + retirementPending,
		"ecc_errors>channel_repair_pending=Yes":            degraded + repairPending,
		"ecc_errors>volatile>dram_uncorrectable=10":        degraded + uncorrectableECC,
		"ecc_errors>volatile>sram_uncorrectable_parity=1":  degraded + uncorrectableECC,
		"ecc_errors>volatile>double_bit>total=1":           degraded + uncorrectableECC,
		"gpu_recovery_action=Drain P2P":                    degraded + needsP2PDrain,
		"gpu_reset_status>drain_and_reset_recommended=Yes": degraded + resetRecommended,
		"remapped_rows>remapped_row_unc=8":                 "healthy usable",
		"ecc_errors>aggregate>dram_uncorrectable=8":        "healthy usable",
		"ecc_errors>volatile>dram_correctable=8":           "healthy usable",
		"remapped_rows=Unknown Error":                      unknown + "row remapping: Unknown Error",
		"remapped_rows>remapped_row_failure=Maybe":         unknown + "row remapping: Maybe",
		"ecc_errors>volatile=Timeout":                      unknown + "ECC errors: Timeout",
		"ecc_errors>volatile>dram_uncorrectable=Timeout":   unknown + "ECC errors: Timeout",
		"clocks_event_reasons=Unknown Error":               unknown + "clock slowdown: Unknown Error",
		"gpu_recovery_action=Insufficient Permissions":     unknown + "recovery action: Insufficient Permissions",

		"clocks_event_reasons>clocks_event_reason_hw_slowdown=Active":               "unknown usable " + unexplainedSlowdown,
		"clocks_event_reasons>clocks_event_reason_hw_power_brake_slowdown=Active":   degraded + hardwareSlowdown,
		"clocks_throttle_reasons>clocks_throttle_reason_hw_thermal_slowdown=Active": degraded + hardwareSlowdown,
		"clocks_event_reasons>clocks_event_reason_sw_power_cap=Active":              "healthy usable",
	} {
		t.Run(field, func(t *testing.T) {
			element, text, _ := strings.Cut(field, "=")
			gpu, _ := smiGPUWith(t, element, text)
			new(card).judge(&gpu)
			same(t, verdicts(gpu), []string{want})
		})
	}
}

func TestNarrowedLink(t *testing.T) {
	const pci, port = "0000:01:00.0", "sys/devices/pci0000:00/0000:00:01.0"
	for name, c := range map[string]struct{ current, speed, portMax, portVendor, want string }{
		"narrowed":               {"8", "16.0", "16", "0x8086", "degraded usable its PCIe link has 8 of 16 lanes; reseat it"},
		"narrower than its slot": {"1", "16.0", "8", "0x8086", "degraded usable its PCIe link has 1 of 8 lanes; reseat it"},
		"a narrow slot":          {"8", "16.0", "8", "0x8086", "healthy usable"},
		"a wide slot":            {"16", "16.0", "32", "0x8086", "healthy usable"},
		"idle":                   {"8", "2.5", "16", "0x8086", "healthy usable"},
		"no port":                {"8", "16.0", "", "", "healthy usable"},
		"an emulated port":       {"8", "16.0", "32", qemuVendor, "healthy usable"},
		"no width":               {"0", "16.0", "16", "0x8086", "healthy usable"},
	} {
		t.Run(name, func(t *testing.T) {
			device := path.Join(port, pci)
			root := newRoot(t, map[string]string{
				path.Join(pciDevices, pci): "-> ../../../../" + device,
				device + "/vendor":         "0x10de", device + "/class": "0x030200",
				device + "/current_link_width": c.current, device + "/max_link_width": "16",
				device + "/current_link_speed": c.speed + " GT/s PCIe",
				port + "/max_link_width":       c.portMax, port + "/vendor": c.portVendor,
			})
			fakeSMI(t, "echo '"+smiXML(pci)+"'")
			same(t, verdicts(run(t, NewQuery(root, nil)).GPUs...), []string{c.want})
		})
	}
}
