package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// HangLimit is how long a file system may take before it counts as not answering.
const HangLimit = 5 * time.Second

// ErrHung is wrapped by the error of a call that a [Guard] has stopped waiting for.
var ErrHung = errors.New("does not answer; check the mount that it is on")

// A Guard runs calls that may never return, as on a dead NFS mount. No context can end
// such a call, and it holds a thread, so calls for one path take turns: one that is
// stuck is not started again. The zero value is ready to use.
type Guard struct {
	// Limit is how long a call may take. The default is [HangLimit].
	Limit time.Duration

	mu    sync.Mutex
	calls map[string]*call // by path
}

type call struct {
	deadline time.Time
	done     chan struct{}
}

// Do runs work, and waits for it until the limit or the end of ctx. While an earlier call
// for the path is past the limit, it fails at once. After an error work may still be
// running, so the caller must not read what work writes.
func (g *Guard) Do(ctx context.Context, path string, work func() error) error {
	_, err := Guarded(ctx, g, path, func() (struct{}, error) { return struct{}{}, work() })
	return err
}

// Guarded is [Guard.Do] for work that has a result.
func Guarded[T any](ctx context.Context, g *Guard, path string, work func() (T, error)) (T, error) {
	var none, result T
	var failure error
	for {
		c, ours := g.begin(path)
		if ours {
			go func() {
				defer g.end(path, c)
				result, failure = work()
			}()
		}
		if err := c.wait(ctx, path); err != nil {
			return none, err
		}
		if ours {
			return result, failure
		}
	}
}

func (g *Guard) begin(path string) (c *call, ours bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if c = g.calls[path]; c != nil {
		return c, false
	}
	if g.calls == nil {
		g.calls = map[string]*call{}
	}
	g.calls[path] = &call{time.Now().Add(cmp.Or(g.Limit, HangLimit)), make(chan struct{})}
	return g.calls[path], true
}

func (g *Guard) end(path string, c *call) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.calls, path)
	close(c.done)
}

func (c *call) wait(ctx context.Context, path string) (err error) {
	limit := time.NewTimer(time.Until(c.deadline))
	defer limit.Stop()
	select {
	case <-c.done:
	case <-ctx.Done():
		err = fmt.Errorf("%s: %w", path, context.Cause(ctx))
	case <-limit.C:
		err = fmt.Errorf("%s: %w", path, ErrHung)
	}
	select {
	case <-c.done: // a process that was stopped for a while finds both ready
		return nil
	default:
		return err
	}
}

// process is shared by the whole process, as the threads that stuck calls hold are.
var process Guard

// Bounded is [Guarded] for code that has no owner to keep a Guard between calls.
func Bounded[T any](ctx context.Context, path string, work func() (T, error)) (T, error) {
	return Guarded(ctx, &process, path, work)
}

// Answers returns an error if the file system at a path does not answer. The path need
// not exist.
func Answers(ctx context.Context, path string) error {
	return process.Do(ctx, path, func() error {
		// Unlike stat, statfs is never answered from a cache.
		_ = unix.Statfs(path, new(unix.Statfs_t))
		return nil
	})
}
