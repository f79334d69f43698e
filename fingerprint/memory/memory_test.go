package memory

import (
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

func TestMemory(t *testing.T) {
	cfg := setting.All{Root: testenv.Tree(t, facts{"proc/meminfo": "MemTotal:   16384 kB\nMemFree:  1 kB\n"})}
	testenv.CheckExactly(t, run(t, cfg), facts{"memory.totalbytes": "16777216"})
	cfg.Client.MemoryTotalMB = 3
	testenv.CheckExactly(t, run(t, cfg), facts{"memory.totalbytes": "3145728"})
}

func FuzzMeminfo(f *testing.F) {
	f.Add("MemFree: 1 kB\nMemTotal:  16384 kB\n")
	f.Add("MemTotal: 9007199254740993 kB")
	f.Fuzz(func(t *testing.T, text string) {
		if total := memTotal(text); total < 0 || total > 0 && !strings.Contains(text, "MemTotal:") {
			t.Errorf("read %d bytes", total)
		}
	})
}

func TestEmptyRoot(t *testing.T) {
	testenv.CheckResult(t, runOn(t, nil), facts{"memory.totalbytes": ""}, "proc/meminfo")
}

func TestWhatCannotBeReadIsUnknown(t *testing.T) {
	result := testenv.ResultOf(t, newFingerprinter(&setting.All{Root: testenv.Tree(t, map[string]string{"proc/meminfo": "MemFree: 1 kB\n"})}))
	testenv.CheckUnknown(t, result, "memory.totalbytes")
}
