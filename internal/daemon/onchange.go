package daemon

import (
	"context"
	"maps"
	"reflect"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/ratelimit"
	"github.com/whorl-agent/whorl/internal/reconcile"
	"github.com/whorl-agent/whorl/internal/retry"
)

const (
	// debounceTime outlasts the pauses of an installer that writes several files.
	debounceTime = 500 * time.Millisecond
	// maxDebounce keeps a fact that changes all the time from delaying the action for ever.
	maxDebounce = 5 * time.Second
	// After actionBurst quick actions there is one in each actionInterval.
	actionBurst    = 5
	actionInterval = 10 * time.Second

	maxLoggedKeys = 5
)

// changeWatcher carries out an on_change block.
type changeWatcher struct {
	*daemon
	globs     []string
	loop      *reconcile.Loop[view]
	limiter   ratelimit.Limiter
	notBefore time.Time
}

// view is the part of a snapshot that on_change depends on. A change of the
// daemon's own state triggers the loop instead.
type view struct {
	facts  map[string]string
	unread map[string]string // each such fingerprinter's error
}

func newChangeWatcher(d *daemon) *changeWatcher {
	r := &changeWatcher{daemon: d, globs: d.settings.OnChange.Facts}
	r.loop = &reconcile.Loop[view]{
		Want:    r.view,
		Same:    func(a, b view) bool { return maps.Equal(a.facts, b.facts) && maps.Equal(a.unread, b.unread) },
		Apply:   func(ctx context.Context, _ view) error { return r.apply(ctx) },
		Timeout: maxDebounce + actionInterval + d.settings.StopTimeout + d.settings.StartTimeout + killWait,
		Log:     d.log.Named("on_change"),
	}
	return r
}

func (r *changeWatcher) run() {
	if await(r.lifetime, r.cleanedUp) == nil {
		r.loop.Run(r.lifetime)
	}
}

func (r *changeWatcher) view() (view, <-chan struct{}) {
	node, changed := r.s.store.Watch()
	v := view{matching(node, node.Attributes, r.globs), map[string]string{}}
	for name, status := range node.Fingerprinters {
		if status.Unread {
			v.unread[name] = status.Error
		}
	}
	return v, changed
}

func (r *changeWatcher) apply(ctx context.Context) error {
	if _, _, keys := r.pendingKeys(); len(keys) == 0 {
		return nil
	}
	if r.debounce(ctx); ctx.Err() != nil {
		return ctx.Err()
	}
	ctx, cancel := r.untilStop(ctx) // first, so that a restart cannot undo a stop
	defer cancel()
	node, known, keys := r.pendingKeys()
	if len(keys) == 0 {
		return nil
	}
	action := r.settings.OnChange.Action
	r.log.Info("facts changed", "action", action, "count", len(keys), "keys", strings.Join(keys[:min(len(keys), maxLoggedKeys)], ","))
	r.notBefore = time.Now().Add(r.limiter.Delay(actionInterval, actionBurst))

	var err error
	switch action {
	case "restart":
		return r.restart(ctx, dedupe(nil)) // the new process gets a baseline of its own
	case "reload":
		err = r.backend.reload(ctx, known.Invocation)
	default:
		err = r.backend.signal(ctx, known.Invocation, unix.SignalNum(action))
	}
	if err == nil {
		r.s.saved.setBaseline(r.settings.Name, known.updated(node, r.globs))
	}
	return err
}

// pendingKeys brings the baseline up to date, and returns the keys to act on now.
func (r *changeWatcher) pendingKeys() (*client.Node, baseline, []string) {
	status := r.current()
	node := r.s.store.Node()
	if len(node.Fingerprinters) == 0 || firstUnanswered(node, r.globs) != "" {
		return node, baseline{}, nil
	}
	saved := r.s.saved.baseline(r.settings.Name)
	known := baseline{Unit: r.settings.Unit, Since: time.Now().UTC(), Globs: r.globs}
	if saved != nil {
		known = *saved
	}
	var keys []string
	if status.Invocation != "" {
		if status.Invocation != known.Invocation {
			history, _ := r.s.store.Since(0)
			known = known.rebased(node, history, status)
		}
		if keys = known.changes(node, r.globs); len(keys) == 0 {
			known = known.updated(node, r.globs)
		}
	}
	if saved == nil || !reflect.DeepEqual(*saved, known) {
		r.s.saved.setBaseline(r.settings.Name, known)
	}
	if status.State != Running {
		keys = nil
	}
	return node, known, keys
}

// debounce waits until the matched facts have not changed for debounceTime.
func (r *changeWatcher) debounce(ctx context.Context) {
	retry.Sleep(ctx, time.Until(r.notBefore))
	limit, still := time.After(maxDebounce), time.After(debounceTime)
	for last, changed := r.view(); ; {
		select {
		case <-changed:
			var next view
			if next, changed = r.view(); !maps.Equal(last.facts, next.facts) {
				last, still = next, time.After(debounceTime)
			}
			continue
		case <-still:
		case <-limit:
		case <-ctx.Done():
		}
		return
	}
}
