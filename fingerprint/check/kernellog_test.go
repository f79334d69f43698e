package check

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const bootIDFile = "proc/sys/kernel/random/boot_id"

// logMachine has a plain file as its kernel log.
type logMachine struct {
	t           *testing.T
	root, state string
	seq         int
}

func newLogMachine(t *testing.T) *logMachine {
	return &logMachine{t: t, root: testenv.Tree(t, map[string]string{"dev/kmsg": "", bootIDFile: "first"}), state: t.TempDir()}
}

func (m *logMachine) write(text string) {
	file, err := os.OpenFile(filepath.Join(m.root, "dev/kmsg"), os.O_WRONLY|os.O_APPEND, 0)
	testenv.Must(m.t, err)
	defer file.Close()
	_, err = file.WriteString(text)
	testenv.Must(m.t, err)
}

func (m *logMachine) log(text string) {
	m.seq++
	m.write(fmt.Sprintf("3,%d,%d,-;%s\n", m.seq, m.seq, text))
}

// start is a new agent. The one before it is not stopped, so it has no chance to save.
func (m *logMachine) start(settings string) *check {
	c := newTestCheck(m.t, m.root, settings)
	testenv.Must(m.t, c.Persist(m.state, hclog.NewNullLogger()))
	m.t.Cleanup(c.Release)
	return c
}

// run is a run that also waits for its save.
func (m *logMachine) run(c *check, ok, reason string) {
	m.t.Helper()
	expect(m.t, c, ok, "", reason)
	testenv.Must(m.t, c.lines.save())
}

func (m *logMachine) clear(c *check, want []string, prefixes ...string) {
	m.t.Helper()
	if got, err := c.Clear(prefixes); err != nil || !slices.Equal(got, want) {
		m.t.Errorf("Clear(%q) = %q, %v; want %q", prefixes, got, err, want)
	}
}

func TestLinesAndTheirClearingOutlastARestart(t *testing.T) {
	const settings = `kernel_log = "I/O error", count = 2`
	for name, log := range map[string]func(*logMachine, string){
		"records":    (*logMachine).log,
		"bare lines": func(m *logMachine, text string) { m.write(text + "\n") },
	} {
		t.Run(name, func(t *testing.T) {
			m := newLogMachine(t)
			log(m, "I/O error 1")
			log(m, "something else")
			m.run(m.start(settings), "true", "")
			c := m.start(settings)
			m.run(c, "true", "") // the line does not count twice
			log(m, "I/O error 2")
			log(m, "I/O error 3")
			m.run(c, "false", "has 2 lines that match: I/O error 2")

			c = m.start(settings)
			m.clear(c, nil, "gpu", "check.cc", "check.c.value")
			m.clear(c, []string{"check.c"}) // before its first run
			m.clear(c, nil)
			m.run(c, "true", "")
			c = m.start(settings)
			m.run(c, "true", "")

			for _, prefix := range []string{"check", "check.", "check.c", "check.c.ok"} {
				log(m, "I/O error 4")
				log(m, "I/O error 5")
				m.run(c, "false", "I/O error 5")
				m.clear(c, []string{"check.c"}, prefix)
				m.run(c, "true", "")
			}
		})
	}
}

func TestAFailureLastsUntilTheNextBoot(t *testing.T) {
	const settings = `kernel_log = "fatal"`
	m := newLogMachine(t)
	m.log("fatal")
	m.run(m.start(settings), "false", "has a line that matches: fatal")
	testenv.Must(t, os.Remove(filepath.Join(m.root, "dev/kmsg")))
	m.run(m.start(settings), "false", "fatal")
	testenv.Write(t, filepath.Join(m.root, "dev/kmsg"), "")
	m.run(m.start(settings), "false", "fatal")
	m.run(m.start(`kernel_log = "other"`), "true", "")

	testenv.Write(t, filepath.Join(m.root, bootIDFile), "second")
	c := m.start(settings)
	m.run(c, "true", "")
	m.seq = 0
	m.log("fatal again")
	m.run(c, "false", "fatal again")
}

func TestARemovedStateFileIsWrittenAgain(t *testing.T) {
	m := newLogMachine(t)
	m.log("fatal")
	c := m.start(`kernel_log = "fatal"`)
	m.run(c, "false", "fatal")
	path := filepath.Join(m.state, "check.c.json")
	testenv.Must(t, os.Remove(path))
	testenv.Eventually(t, "a run writes the file", func() bool {
		expect(t, c, "false", "", "fatal")
		return exists(path) == nil
	})
}

func TestASuccessorTakesUpTheClearing(t *testing.T) {
	m := newLogMachine(t)
	m.log("fatal")
	active, standby := m.start(`kernel_log = "fatal"`), newTestCheck(t, m.root, `kernel_log = "fatal"`)
	m.run(active, "false", "fatal")
	m.run(standby, "false", "fatal")
	m.clear(active, []string{"check.c"})
	active.Release()
	testenv.Must(t, standby.Persist(m.state, hclog.NewNullLogger()))
	m.run(standby, "true", "")
}

func TestAReloadReadsAFIFOsPastForANewPattern(t *testing.T) {
	m := newLogMachine(t)
	path := filepath.Join(m.root, "dev/kmsg")
	testenv.Must(t, os.Remove(path))
	testenv.Must(t, unix.Mkfifo(path, 0o600))
	c := m.start(`file = "/dev"`)
	reload := func(settings string) {
		testenv.Must(t, c.Reload(&setting.Source{Fingerprinter: newTestCheck(t, m.root, settings)}))
	}
	reload(`kernel_log = "one", count = 2`)
	m.run(c, "true", "")
	m.log("one")
	m.log("two")
	m.run(c, "true", "")
	reload(`kernel_log = "one"`)
	m.run(c, "false", "one")
	reload(`kernel_log = "three"`)
	m.run(c, "true", "")
	reload(`kernel_log = "two"`)
	m.run(c, "false", "two")
}

func TestWithin(t *testing.T) {
	m := newLogMachine(t)
	window := sinceBoot() / 2
	m.log("fault at boot")
	m.write(fmt.Sprintf("3,2,%d,-;fault of late\n", sinceBoot().Microseconds()))
	m.seq++
	c := m.start(fmt.Sprintf(`kernel_log = "fault", count = 2, within = "%s"`, window))
	m.run(c, "true", "")
	m.log("fault now") // its own time is at boot, but whorl sees it come
	m.run(c, "false", "fault now")
	if after := testenv.ResultOf(t, c).RecheckAfter; after <= 0 || after > window {
		t.Errorf("the check asks to run again after %s, want within %s", after, window)
	}
	if failing, _ := c.lines.failing(sinceBoot() + window + time.Millisecond); failing {
		t.Error("the check still fails after its window")
	}
}

func TestAFloodCostsBoundedMemoryAndNoRuns(t *testing.T) {
	m := newLogMachine(t)
	c := m.start(`kernel_log = "fault"`)
	m.log("fault 0")
	m.run(c, "false", "fault 0")
	<-c.wake
	m.write(strings.Repeat("fault\n", 3*maxCount))
	m.run(c, "false", "fault 0")
	if len(c.wake) > 0 || len(c.lines.Times) != maxCount {
		t.Errorf("%d wake-ups and %d times, want none and %d", len(c.wake), len(c.lines.Times), maxCount)
	}
}
