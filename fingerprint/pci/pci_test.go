package pci

import (
	"fmt"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type facts = map[string]string

func run(t *testing.T, cfg setting.All) fingerprint.Result {
	t.Helper()
	return testenv.ResultOf(t, newFingerprinter(&cfg))
}

func runOn(t *testing.T, tree facts) fingerprint.Result {
	t.Helper()
	return run(t, setting.All{Root: testenv.Tree(t, tree)})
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
	testenv.CheckExactly(t, runOn(t, tree), facts{
		"pci.count":              "6",
		"pci.display.10de.count": "3", "pci.display.10de.devices": "1b06,2330",
		"pci.network.15b3.count": "1", "pci.network.15b3.devices": "1021",
		"pci.accelerator.1da3.count": "1", "pci.accelerator.1da3.devices": "1020",
	})
}

func TestEmptyRoot(t *testing.T) {
	testenv.CheckExactly(t, runOn(t, nil), facts{})
}

func TestVirtualFunctionsAreNotDevices(t *testing.T) {
	tree := facts{}
	for kind, class := range []string{"030200", "020000"} {
		for function := range 17 {
			dir := fmt.Sprintf("sys/bus/pci/devices/0000:0%d:%02x.0/", kind, function)
			tree[dir+"class"], tree[dir+"vendor"], tree[dir+"device"] = "0x"+class+"\n", "0x10de\n", fmt.Sprintf("0x233%d\n", min(function, 1))
			switch function {
			case 0:
			case 16: // it is being removed
				tree[dir+"sriov_vf_msix_count"] = ""
			default:
				tree[dir+"physfn"] = fmt.Sprintf("-> ../0000:0%d:00.0", kind)
			}
		}
	}
	testenv.CheckExactly(t, runOn(t, tree), facts{
		"pci.count":              "34",
		"pci.display.10de.count": "1", "pci.display.10de.devices": "2330",
		"pci.network.10de.count": "1", "pci.network.10de.devices": "2330",
	})
}

func TestAnUnreadableDeviceGivesNoLowerCount(t *testing.T) {
	root := testenv.Tree(t, facts{"sys/bus/pci/devices/0000:01:00.0/class": "-> class"})
	if result, err := newFingerprinter(&setting.All{Root: root}).Fingerprint(t.Context()); err == nil || !strings.Contains(err.Error(), "0000:01:00.0/class") {
		t.Errorf("got %v, %v", result, err)
	}
}
