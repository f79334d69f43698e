package gpu

import (
	"strings"
	"testing"
)

// fatalIn names the fatal events of some records.
func fatalIn(c classes, records ...string) string {
	var lines lineReader
	var found []string
	for _, text := range records {
		if e, ok := lines.read(text); ok && c.isFatal(e) {
			found = append(found, e.Device+" "+e.String())
		}
	}
	return strings.Join(found, "; ")
}

func TestLinesOfTheKernelLog(t *testing.T) {
	const (
		xid  = "NVRM: Xid (PCI:0000:3b:00): "
		sxid = "nvidia-nvswitch3: SXid (PCI:0000:05:00.0): "
		lost = "0000:3b:00 Xid 79 (it has fallen off the bus)"
	)
	for text, want := range map[string]string{
		xid + "79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.": lost,
		"NVRM: Xid (00000000:3B:00): 79":                                         lost,
		"[ 65.31] " + xid + "79, a drill":                                        lost,
		"NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.":                    lost,
		"NVRM: GPU at PCI:0000:3b:00 has fallen off the bus.":                    lost,
		"NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 62, halted":                        "0000:3b:00 Xid 62",
		xid + "13, pid=7, name=Fatal, Graphics Exception":                        "",
		xid + "31, pid=7, name=python, MMU Fault":                                "",
		xid + "109, CTX SWITCH TIMEOUT":                                          "",
		xid + "790, not known":                                                   "",
		xid + "145, pid=7, name=Fatal, RLW_REMAP Nonfatal XC0 i0 Link 02":        "",
		xid + "149, pid=7, name=Nonfatal, NETIR_INT  Fatal   XC0 i0 Link -1":     "0000:3b:00 Xid 149 (an NVLink error)",
		sxid + "20034, Fatal, Link 12 LTSSM Fault Up":                            "0000:05:00 SXid 20034 of the NVSwitch at 0000:05:00",
		sxid + "23001, Severity 1 Engine instance 00":                            "0000:05:00 SXid 23001 of the NVSwitch at 0000:05:00",
		sxid + "10006, TSENSE OVERT Threshold reached. Shutting Down":            "0000:05:00 SXid 10006 of the NVSwitch at 0000:05:00",
		sxid + "10004, PMGR OVERT Threshold reached. Shutting Down":              "0000:05:00 SXid 10004 of the NVSwitch at 0000:05:00",
		sxid + "10004, NVSWITCH Temperature 102C | TSENSE WARN Threshold 102C":   "",
		sxid + "20009, Non-fatal, Link 28 RX Short Error Rate":                   "",
		sxid + "20009, Severity 0 Engine instance 28":                            "",
		`audit: apparmor="DENIED" name="/tmp/` + xid + `79, fallen off the bus"`: "",
		"NVRM: GPU at PCI:0000:3b:00: GPU-b6c3b2be":                              "",
		"NVRM: fallen off the bus and is not responding to commands.":            "",

		xid + "154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)": "0000:3b:00 Xid 154 (the driver asks for a reset or a reboot)",
		xid + "154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)": "",
	} {
		if got := fatalIn(classes{}, text); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}

	message := []string{
		"NVRM: The NVIDIA GPU 0000:3b:00.0",
		"NVRM: (PCI ID: 10de:2901) installed in this system has",
		"NVRM: fallen off the bus and is not responding to commands.",
	}
	for _, records := range [][]string{message, {strings.Join(message, "\n")}, {message[0], "eth0: link up", message[1], message[2]}} {
		if got := fatalIn(classes{}, records...); got != lost {
			t.Errorf("%q: got %q", records, got)
		}
	}
	if got := fatalIn(classes{ignored: []int{119, 20034}, fatal: []int{31}}, xid+"119, x", xid+"31, x", sxid+"20034, Fatal"); got != "0000:3b:00 Xid 31" {
		t.Errorf("with settings, got %q", got)
	}
}

func FuzzLinesOfTheKernelLog(f *testing.F) {
	f.Add("NVRM: Xid (PCI:0000:3b:00): 154, to 0x1 (GPU Reset Required)", "SXid (PCI:0000:05:00.0): 20034, Fatal")
	f.Add("NVRM: The NVIDIA GPU 0000:3b:00.0", "NVRM: fallen off the bus")
	f.Fuzz(func(t *testing.T, first, second string) {
		var lines lineReader
		for _, text := range []string{first, second} {
			if e, found := lines.read(text); found && (e.Device == "" || deviceAt(e.Device) != e.Device || e.Code > maxCode) {
				t.Errorf("got %+v", e)
			}
		}
	})
}
