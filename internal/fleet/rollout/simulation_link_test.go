package rollout

import (
	"context"
	"errors"
	"iter"

	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// task is a coroutine that is its own connection to the store.
type task struct {
	*world
	resume func() (struct{}, bool)
	stop   func()
	yield  func(struct{}) bool
	cancel context.CancelFunc
}

func (k *task) start(w *world, body func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	k.world, k.cancel = w, cancel
	k.resume, k.stop = iter.Pull(func(yield func(struct{}) bool) {
		k.yield = yield
		body(ctx)
	})
}

func (k *task) step() {
	if _, more := k.resume(); !more {
		k.kill()
	}
}

func (k *task) kill() {
	if k.resume != nil {
		k.cancel()
		k.stop()
		k.resume = nil
	}
}

// network lets others go first, and may lose the request.
func (k *task) network() error {
	if !k.yield(struct{}{}) || k.faults && k.IntN(60) == 0 {
		return errors.New("partition")
	}
	return nil
}

type link struct {
	kv.Store
	*task
}

func (l link) Get(ctx context.Context, key string) (kv.Entry, error) {
	if err := l.network(); err != nil {
		return kv.Entry{}, err
	}
	return l.Store.Get(ctx, key)
}

func (l link) Head(ctx context.Context, prefix string, limit int) ([]kv.Entry, error) {
	if err := l.network(); err != nil {
		return nil, err
	}
	return l.Store.Head(ctx, prefix, limit)
}

func (l link) List(ctx context.Context, prefix string) ([]kv.Entry, int64, error) {
	if err := l.network(); err != nil {
		return nil, 0, err
	}
	return l.Store.List(ctx, prefix)
}

// Commit may also lose the reply.
func (l link) Commit(ctx context.Context, guards []kv.Guard, ops ...kv.Op) (bool, error) {
	if err := l.network(); err != nil {
		return false, err
	}
	done, err := l.Store.Commit(ctx, guards, ops...)
	return done, errors.Join(err, l.network())
}

func (l link) Stat(ctx context.Context, key string) (kv.Entry, error) {
	if err := l.network(); err != nil {
		return kv.Entry{}, err
	}
	return l.Store.Stat(ctx, key)
}

func (l link) Scan(ctx context.Context, prefix, after string, visit func(kv.Entry) bool) (int64, error) {
	if err := l.network(); err != nil {
		return 0, err
	}
	return l.Store.Scan(ctx, prefix, after, visit)
}
