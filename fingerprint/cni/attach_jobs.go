package cni

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/whorl-agent/whorl/internal/retry"
)

// test runs an ADD and its DEL. It has told nothing if it was no longer wanted.
func (a *attacher) test(wanted, alive context.Context, dir string, t target) (v verdict, told bool) {
	select {
	case a.running <- struct{}{}:
		defer func() { <-a.running }()
	case <-wanted.Done():
		return v, false
	}
	err := a.withAttachment(wanted, alive, dir, func(at *attachment) error {
		ns, err := newScratchNetns(nil)
		if err != nil {
			return err
		}
		defer ns.Close()
		ctx, cancel := a.limit(wanted, addGrace)
		defer cancel()
		reason, err := at.add(ctx, t, ns)
		if reason != "" {
			v.reason = "the attach test failed: " + reason
		}
		if at.needsDelete() {
			ctx, cancel := a.limit(alive, stopGrace)
			defer cancel()
			a.noteDelete(dir, at.delete(ctx, ns))
		}
		return err
	})
	if err != nil {
		v = undecided("its attach test cannot run: " + err.Error())
	}
	return v, wanted.Err() == nil
}

// withAttachment deletes what an earlier test left in dir, and only then calls work. So
// a DEL that keeps failing costs one address, and not one for each test.
func (a *attacher) withAttachment(wanted, alive context.Context, dir string, work func(*attachment) error) error {
	locking, cancel := context.WithTimeout(wanted, 3*a.timeout)
	defer cancel()
	at, err := lockAttachment(locking, dir)
	if err != nil {
		return err
	}
	defer at.unlock()
	ctx, cancel := a.limit(alive, stopGrace)
	defer cancel()
	err = at.deleteLeftover(ctx)
	if a.noteDelete(dir, err); err != nil {
		return errors.New("the DEL of the last one keeps failing")
	}
	if wanted.Err() != nil {
		return wanted.Err()
	}
	return work(at)
}

// limit returns a context that ends after the timeout, or a grace after parent does.
func (a *attacher) limit(parent context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), a.timeout, fmt.Errorf("no answer within %s", a.timeout))
	go func() {
		select {
		case <-parent.Done():
			retry.Sleep(ctx, grace)
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

func (a *attacher) noteDelete(dir string, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, known := a.undone[dir]
	switch {
	case err == nil:
		delete(a.undone, dir)
	case !known:
		a.undone[dir] = err.Error()
		a.cleanup.dueIn(firstRetry)
	}
}

// deleteLeftovers covers networks that have changed or gone, or are no longer tested.
func (a *attacher) deleteLeftovers(ctx context.Context, dir string) {
	entries, _ := os.ReadDir(dir) // it is missing unless a test has run
	present := map[string]bool{}
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); entry.IsDir() && isAttachmentName(entry.Name()) && ctx.Err() == nil {
			present[path] = true
			a.noteDelete(path, a.withAttachment(ctx, ctx, path, func(*attachment) error { return nil }))
		}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	if len(present)+len(a.undone) > 0 || !a.cleanup.due.IsZero() {
		defer notify(a.wake)
	}
	a.cleanup.running = false
	maps.DeleteFunc(a.undone, func(path, _ string) bool { return !present[path] })
	if len(a.undone) > 0 {
		a.cleanup.dueIn(a.cleanup.backoff.Next())
	} else {
		a.cleanup.backoff.Reset()
	}
}
