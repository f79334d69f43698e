package sriov

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestACountThatLagsIsReadAgain(t *testing.T) {
	const dir = "sys/bus/pci/devices/0000:01:00.0/"
	root := testenv.Tree(t, map[string]string{
		dir + "class": "0x0b4000", dir + "vendor": "0x8086", dir + "sriov_totalvfs": "16", dir + "sriov_numvfs": "1", dir + "virtfn0": "-> ../0000:01:00.1",
	})
	result := testenv.ResultOf(t, collect.Under(root, read))
	testenv.CheckResult(t, result, map[string]string{"sriov.accelerator.8086.numvfs": "1", "sriov.totalvfs": "16"})
	testenv.Must(t, os.Remove(filepath.Join(root, dir, "virtfn0")))
	if lagging := testenv.ResultOf(t, collect.Under(root, read)); result.RecheckAfter != 0 || lagging.RecheckAfter == 0 {
		t.Errorf("RecheckAfter = %v, and then %v", result.RecheckAfter, lagging.RecheckAfter)
	}
}
