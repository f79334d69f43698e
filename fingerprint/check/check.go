package check

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/kmsg"
	"github.com/whorl-agent/whorl/internal/setting"
)

// maxText is how many bytes of a value or a reason are kept.
const maxText = 1024

// verdict is what one run found.
type verdict struct {
	ok            string // "true", "false", or "" if it cannot tell
	value, reason string
	warning       string // a problem that leaves the verdict as it is
	recheckAfter  time.Duration
}

func pass() verdict { return verdict{ok: "true"} }

func fail(format string, args ...any) verdict {
	return verdict{ok: "false", reason: fmt.Sprintf(format, args...)}
}

func cannotTell(err error) verdict { return verdict{reason: err.Error()} }

// check is one type for every kind, because a reload may change the kind.
type check struct {
	wake  chan struct{}
	lines *matchedLines // any goroutine may use it

	// Only runs, and calls that never overlap one, use these.
	*spec
	guard     files.Guard
	resolved  string // where path led in the last run
	refused   bool   // the socket refused the last connection
	systemd   unitConnection
	kernelLog logReader
}

func newCheck(s *spec) *check {
	wake := make(chan struct{}, 1)
	c := &check{wake: wake, lines: &matchedLines{source: s.source(), wake: wake}}
	c.configure(s)
	return c
}

func (c *check) configure(s *spec) {
	if c.spec != nil && c.unit != s.unit {
		c.systemd.close()
	}
	if c.lines.configure(s.pattern, s.count, s.within) {
		c.kernelLog.outdated = true
	}
	if s.pattern == nil {
		c.kernelLog.close()
	}
	c.spec, c.guard.Limit = s, s.timeout
}

// Reload keeps the connection to systemd, the lines that matched, and the knowledge of
// which calls are stuck.
func (c *check) Reload(s fingerprint.Settings) error {
	c.configure(s.(*setting.Source).Fingerprinter.(*check).spec)
	return nil
}

func (c *check) Watch() fingerprint.Hints {
	return fingerprint.Hints{Paths: c.watchedPaths(), Interval: c.interval, Wake: c.wake}
}

func (c *check) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	return c.result(c.run(ctx)), nil
}

// ReportHang is the result while a watched path does not answer.
func (c *check) ReportHang() fingerprint.Result {
	if c.kind() == "kernel_log" {
		return c.result(c.lines.verdict(fmt.Errorf("%s: %w", c.kernelLog.log.Path(), files.ErrHung)))
	}
	return c.result(cannotTell(c.hung()))
}

func (c *check) run(ctx context.Context) verdict {
	switch c.kind() {
	case "file":
		return c.checkFile(ctx)
	case "read", "sysctl":
		return c.checkRead(ctx)
	case "mount":
		return c.checkMount(ctx)
	case "disk":
		return c.checkDisk(ctx)
	case "command":
		return c.checkCommand(ctx)
	case "socket":
		return c.checkSocket(ctx)
	case "unit":
		return c.checkUnit(ctx)
	case "kernel_log":
		return c.checkKernelLog(ctx)
	default:
		return probeVerdict(c.probe.Run(ctx))
	}
}

func (c *check) result(v verdict) fingerprint.Result {
	r, prefix, reason := collect.NewReport(), c.source()+".", shortLine(v.reason)
	r.Set(prefix+"ok", v.ok)
	r.Set(prefix+"value", v.value)
	r.Set(prefix+"reason", reason)
	if v.ok == "" {
		r.CannotTell(prefix+"ok", prefix+"value")
		r.Warn("cannot tell: %s", reason)
	}
	if v.warning != "" {
		r.Warn("%s", v.warning)
	}
	r.RecheckAfter = v.recheckAfter
	return r.Result
}

// UseKernelLog implements [kmsg.User].
func (c *check) UseKernelLog(log *kmsg.Log) { c.kernelLog.log = log }

// Persist keeps the lines that matched in stateDir until Release.
func (c *check) Persist(stateDir string, log hclog.Logger) error { return c.lines.open(stateDir, log) }

// Release stops writing in stateDir.
func (c *check) Release() { c.lines.release() }

// Clear forgets the lines that matched, if a prefix selects the check or there is none.
// It returns the check's key if there were any. Any goroutine may call it.
func (c *check) Clear(prefixes []string) (cleared []string, err error) {
	return c.lines.clear(prefixes)
}

func (c *check) Close() error {
	c.systemd.close()
	c.kernelLog.close()
	return nil
}

func firstLine(data []byte) string {
	line, _, _ := strings.Cut(string(files.Text(data)), "\n")
	line, _, _ = strings.Cut(line, "\x00") // which ends a value of the device tree
	return shortLine(line)
}

func shortLine(text string) string {
	text = strings.TrimSpace(strings.ReplaceAll(text, "\n", " "))
	if len(text) > maxText {
		return strings.ToValidUTF8(text[:maxText], "") + "…"
	}
	return strings.Clone(text) // so that a fact does not keep a whole file in memory
}

// signal sends on a channel with room for one, and never blocks.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
