package nfd

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/files"
)

const (
	// reminderDelay outlasts the second in which NFD drops events.
	reminderDelay = 1200 * time.Millisecond
	// reminderTimeout bounds the wait for a mount that does not answer.
	reminderTimeout = 500 * time.Millisecond
)

// A reminder causes one more event in NFD's directory after a change. NFD reads at the
// first event, which is that of the temporary file or of an earlier change, and would
// otherwise learn of the rename or removal only at its poll, a minute later.
type reminder struct {
	guard files.Guard
	timer *time.Timer
	sent  chan struct{}
}

// schedule replaces a reminder that is still to come.
func (r *reminder) schedule(path string) {
	if r.timer != nil {
		r.timer.Stop()
	}
	sent := make(chan struct{})
	r.sent, r.timer = sent, time.AfterFunc(reminderDelay, func() {
		defer close(sent)
		ctx, cancel := context.WithTimeout(context.Background(), reminderTimeout)
		defer cancel()
		_ = r.guard.Do(ctx, path, func() error { return causeEvent(path) }) // NFD's poll remains
	})
}

func (r *reminder) wait() {
	if r.sent != nil {
		<-r.sent
	}
}

// causeEvent changes no content. If the file is gone, it touches the directory.
func causeEvent(path string) error {
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
		return os.Chmod(path, info.Mode())
	}
	return unix.Utimes(filepath.Dir(path), nil)
}
