// Package kmsg follows the kernel log, which is dev/kmsg under the root: the real
// device, a FIFO whose writers come and go, or a plain file.
//
// These always hold:
//
//   - One reader serves all subscribers, since two would divide a FIFO's lines.
//   - A subscriber gets what the log still holds, and then each new record, in order.
//   - With no subscriber, nothing is open and no goroutine runs.
//   - A flood costs bounded memory and about a fifth of a core.
//   - The log is never opened for writing, and no lock is held while it is read.
package kmsg

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/whorl-agent/whorl/internal/files"
)

// Log is the kernel log of one machine.
type Log struct {
	root string

	mu       sync.Mutex
	subs     []*Subscription // replaced, never changed
	follower *follower       // nil while there is no subscriber
}

// A User is a fingerprinter that reads the kernel log. The agent hands it the Log before
// its first run. A config cannot own the Log, because a Reloadable outlives its config.
type User interface {
	UseKernelLog(*Log)
}

// New returns the log of the machine under root. It does no I/O.
func New(root string) *Log { return &Log{root: cmp.Or(root, "/")} }

// Path is where the log is read.
func (l *Log) Path() string { return filepath.Join(l.root, "dev/kmsg") }

// BootID returns the id of the boot that the records belong to, or "" if it is unknown.
func (l *Log) BootID() string {
	const name = "proc/sys/kernel/random/boot_id"
	if id := files.NewTree(l.root).Value(name); id != "" {
		return id
	}
	// A root with no procfs is on the same kernel as whorl.
	return files.NewTree("/").Value(name)
}

// Subscribe has each record passed to handle until the subscription is closed. The calls
// come from one goroutine, which serves all subscribers, so handle must not block.
func (l *Log) Subscribe(handle func(Record)) *Subscription {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.follower == nil {
		l.follower = newFollower(l)
		go l.follower.run()
	}
	s := &Subscription{log: l, follower: l.follower, handle: handle}
	l.subs = append(slices.Clone(l.subs), s)
	signal(l.follower.subscribed)
	return s
}

// subscribers returns none to a follower that has been stopped.
func (l *Log) subscribers(f *follower) []*Subscription {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.follower != f {
		return nil
	}
	return l.subs
}

// Subscription is one reader's place in a [Log].
type Subscription struct {
	log      *Log
	follower *follower
	handle   func(Record)
	closed   atomic.Bool

	// Only the follower uses these.
	file     *logFile // the one that position is in
	position uint64   // of the last record that was handled
	caughtUp bool
}

// Sync returns once the subscriber has had the records that were in the log at the call,
// or, in a flood, those that were there when it subscribed. Its error says why the log
// cannot be read, with the remedy, and wraps [io/fs.ErrNotExist] if there is none. A log
// that could not be read, or has been replaced, is opened again here, so call it at each run.
func (s *Subscription) Sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, syncTimeout, files.ErrHung)
	defer cancel()
	reply := make(chan error, 1)
	for request := s.follower.syncs; ; request = nil {
		select {
		case request <- reply:
		case err := <-reply:
			return err
		case <-s.follower.stop:
			return fmt.Errorf("the kernel log %s is no longer followed", s.log.Path())
		case <-ctx.Done():
			return fmt.Errorf("cannot read the kernel log: %s: %w", s.log.Path(), context.Cause(ctx))
		}
	}
}

// Close ends the subscription, and does not wait: a call of handle may still be under way.
func (s *Subscription) Close() {
	if s.closed.Swap(true) {
		return
	}
	l := s.log
	l.mu.Lock()
	defer l.mu.Unlock()
	l.subs = slices.DeleteFunc(slices.Clone(l.subs), func(other *Subscription) bool { return other == s })
	if len(l.subs) == 0 {
		close(l.follower.stop)
		l.follower = nil
	}
}

// signal sends on a channel with room for one, and never blocks.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
