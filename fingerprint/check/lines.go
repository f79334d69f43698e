package check

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/kmsg"
	"github.com/whorl-agent/whorl/internal/statefile"
)

// matches is what one pattern has matched in one boot. It is the content of the state file.
type matches struct {
	BootID  string `json:"boot_id"`
	Pattern string `json:"pattern"`
	// Times are those of the last maxCount matches since any clearing, from boot, in order.
	Times []time.Duration `json:"times"`
	Line  string          `json:"line"` // the one that made the check fail

	// These say how far the log has been counted. They keep a line that is read again
	// after a restart from counting twice, or from undoing a clearing.
	NextSeq  uint64        `json:"next_seq"`
	LastTime time.Duration `json:"last_time"`
	Bare     int           `json:"bare"` // how many matches had no header
}

// matchedLines counts the lines of the kernel log that match a check.
type matchedLines struct {
	source string
	wake   chan<- struct{}

	saving sync.Mutex // keeps saves in order, and guards file
	file   *statefile.File[matches]

	mu      sync.Mutex
	pattern *regexp.Regexp // nil for a check of another kind
	count   int
	within  time.Duration
	matches
	loaded  *matches // from the state file, until a run takes it up
	unsaved bool
	reader  int // only the newest counts lines
}

// configure reports whether the pattern is another, with which counting starts again.
func (l *matchedLines) configure(pattern *regexp.Regexp, count int, within time.Duration) (changed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := ""
	if pattern != nil {
		text = pattern.String()
	}
	if changed = text != l.Pattern; changed {
		l.matches = matches{Pattern: text}
		l.reader++
	}
	l.pattern, l.count, l.within = pattern, count, within
	return changed
}

// begin takes up what was saved, and forgets the matches of another boot. It reports
// whether the log must be read again, to count what the saved matches lack.
func (l *matchedLines) begin(bootID string, fifo bool) (restored bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if restored = l.restore(); restored && fifo {
		l.Bare = 0 // a FIFO gives each line only once
	}
	// An unknown boot id is no evidence of another boot.
	if bootID != "" && l.BootID != "" && bootID != l.BootID {
		l.matches = matches{Pattern: l.Pattern}
	}
	l.BootID = cmp.Or(bootID, l.BootID)
	return restored
}

func (l *matchedLines) restore() bool {
	saved := l.loaded
	l.loaded = nil
	if saved == nil || saved.Pattern != l.Pattern {
		return false
	}
	l.matches = *saved
	l.reader++
	return true
}

// newReader returns the handler for a subscription, which starts at the log's oldest line.
func (l *matchedLines) newReader() func(kmsg.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reader++
	reader, pattern, counted := l.reader, l.pattern, l.Bare
	l.Bare = 0
	return func(record kmsg.Record) {
		if !pattern.MatchString(record.Text) {
			return
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		switch {
		case reader != l.reader:
		case record.Bare:
			if l.Bare++; !record.Old || l.Bare > counted {
				l.add(record)
			}
		case record.Seq >= l.NextSeq || record.Time > l.LastTime:
			l.NextSeq, l.LastTime = max(l.NextSeq, record.Seq+1), max(l.LastTime, record.Time)
			l.add(record)
		}
	}
}

// add wakes the check only while it passes, so that a flood causes no runs.
func (l *matchedLines) add(record kmsg.Record) {
	now := sinceBoot()
	if failing, _ := l.failing(now); !failing {
		l.Line = shortLine(record.Text)
		signal(l.wake)
	}
	// The log's clock drifts from the system's, so it dates only what whorl did not see come.
	at := now
	if record.Old && !record.Bare {
		at = min(record.Time, now)
	}
	if len(l.Times) > 0 {
		at = max(at, l.Times[len(l.Times)-1])
	}
	l.Times, l.unsaved = append(l.Times[max(0, len(l.Times)+1-maxCount):], at), true
}

// failing also returns how long that lasts with no further line, or 0 for the whole boot.
func (l *matchedLines) failing(now time.Duration) (failing bool, left time.Duration) {
	if len(l.Times) < l.count || l.within == 0 {
		return len(l.Times) >= l.count, 0
	}
	left = l.within - (now - l.Times[len(l.Times)-l.count])
	return left > 0, left
}

// verdict takes the reason why the log cannot be read, if there is one. Lines that were
// read before still make the check fail.
func (l *matchedLines) verdict(unreadable error) verdict {
	l.mu.Lock()
	defer l.mu.Unlock()
	failing, left := l.failing(sinceBoot())
	switch {
	case !failing && unreadable != nil:
		return cannotTell(unreadable)
	case !failing:
		return pass()
	}
	lines := "a line that matches"
	if l.count > 1 {
		lines = fmt.Sprintf("%d lines that match", l.count)
	}
	if l.within > 0 {
		lines += fmt.Sprintf(" within %s", l.within)
	}
	v := fail("the kernel log has %s: %s", lines, l.Line)
	v.recheckAfter = left
	return v
}

func (l *matchedLines) clear(prefixes []string) (cleared []string, err error) {
	selects := func(prefix string) bool {
		prefix = strings.TrimSuffix(prefix, ".") + "."
		return strings.HasPrefix(l.source+".ok.", prefix) || prefix == l.source+".reason."
	}
	if len(prefixes) > 0 && !slices.ContainsFunc(prefixes, selects) {
		return nil, nil
	}
	l.mu.Lock()
	for _, m := range []*matches{&l.matches, l.loaded} {
		if m != nil && len(m.Times) > 0 && m.Pattern == l.Pattern {
			cleared, m.Times, m.Line, l.unsaved = []string{l.source}, nil, "", true
			signal(l.wake)
		}
	}
	l.mu.Unlock()
	return cleared, l.save()
}

func (l *matchedLines) open(stateDir string, log hclog.Logger) error {
	l.saving.Lock()
	defer l.saving.Unlock()
	file := &statefile.File[matches]{Path: filepath.Join(stateDir, l.source+".json"), Format: 1, Log: log}
	l.mu.Lock()
	otherKind := l.pattern == nil
	l.mu.Unlock()
	if !otherKind {
		saved, err := file.Load()
		if err != nil {
			return err
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if saved.Pattern == l.Pattern {
			l.loaded = &saved
		}
	}
	l.file = file
	return nil
}

func (l *matchedLines) release() {
	err := l.save()
	l.saving.Lock()
	defer l.saving.Unlock()
	if err != nil && l.file != nil {
		l.file.Log.Warn("cannot save what a check has read of the kernel log", "name", l.source, "error", err)
	}
	l.file = nil
}

// keepSaved is save, but also writes again a file that has been removed.
func (l *matchedLines) keepSaved() error {
	l.saving.Lock()
	file := l.file
	l.saving.Unlock()
	if file != nil && isMissing(exists(file.Path)) {
		l.mu.Lock()
		l.unsaved = l.NextSeq > 0 || l.Bare > 0 || len(l.Times) > 0
		l.mu.Unlock()
	}
	return l.save()
}

// save does nothing unless the agent is active and something has changed.
func (l *matchedLines) save() error {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	// What was loaded is newer than what a standby has read.
	snapshot, needed := *cmp.Or(l.loaded, &l.matches), l.unsaved && l.file != nil
	snapshot.Times, l.unsaved = slices.Clone(snapshot.Times), l.unsaved && !needed
	l.mu.Unlock()
	if !needed {
		return nil
	}
	err := l.file.Save(snapshot)
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.unsaved = true
	}
	return err
}

// sinceBoot reads the clock that is nearest to the kernel log's.
func sinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every kernel has this clock
	return time.Duration(now.Nano())
}
