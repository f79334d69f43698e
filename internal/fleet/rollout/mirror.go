package rollout

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/retry"
)

// mirrorWait is how long a read waits for the watch to bring a rollout, before it asks for it too.
const mirrorWait = time.Second

// lostWatches has the cause for each watch that is down. They come back one at a time, and until
// one has, its revisions may be those of an etcd that has since been restored.
type lostWatches struct{ rollouts, places error }

func (l lostWatches) either() error { return cmp.Or(l.rollouts, l.places) }

// observe wakes the loop when the facts or the identity change, and follows the places of this node's name.
func (w *Worker) observe(ctx context.Context) {
	name, stopMirror := "", func() {}
	defer func() { stopMirror() }()
	for ctx.Err() == nil {
		_, facts := w.store.Watch()
		_, conditions := w.agent.Conditions()
		identity, joined := w.fleet.Identity()
		if identity.Name != "" && identity.Name != name {
			stopMirror()
			following, stop := context.WithCancel(ctx)
			name, stopMirror = identity.Name, stop
			w.workers.Go(func() { w.mirror(following, placeKey(identity.Name, ""), &w.lost.places, w.onPlaces) })
		}
		w.mu.Lock()
		w.notifier.Broadcast()
		w.mu.Unlock()
		select {
		case <-facts:
		case <-conditions:
		case <-joined:
		case <-ctx.Done():
		}
	}
}

func (w *Worker) mirror(ctx context.Context, prefix string, lost *error, update func([]kv.Entry)) {
	note := func(err error, change func()) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if ctx.Err() == nil {
			change()
			*lost = err
			w.notifier.Broadcast()
		}
	}
	kv.Mirror(ctx, w.fleet.KV(), prefix,
		func(entries []kv.Entry) { note(nil, func() { update(entries) }) },
		func(err error) { note(err, func() { w.losses++ }) })
}

// onRollouts keeps a record that it cannot read, so that the pass reports why.
func (w *Worker) onRollouts(entries []kv.Entry) {
	last := w.rollouts
	w.rollouts = map[string]stored{}
	for _, entry := range entries {
		name := lastPart(entry)
		if r := last[name]; w.lost.rollouts == nil && r.entry.Key == entry.Key && r.entry.Revision == entry.Revision {
			w.rollouts[name] = r
		} else if validName(name) {
			r, err := decodeRollout(entry)
			if err != nil {
				r.Rollout = Rollout{}
			}
			if r.Applied > last[name].Applied && last[name].Revision != 0 {
				delete(w.notes, name)
			}
			w.rollouts[name] = r
		}
	}
	if w.running != nil {
		w.running()
	}
}

// mirrored returns a write of a rollout from the watch, so that its files cross the network once.
func (w *Worker) mirrored(ctx context.Context, entry kv.Entry) (stored, bool) {
	for late := time.After(mirrorWait); ; {
		w.mu.Lock()
		r, lost, moved := w.rollouts[lastPart(entry)], w.lost.rollouts, w.notifier.Wait()
		w.mu.Unlock()
		if lost != nil || r.entry.Revision >= entry.Revision {
			return r, lost == nil && r.Revision != 0 && r.entry.Revision == entry.Revision
		}
		select {
		case <-moved:
		case <-late:
			return r, false
		case <-ctx.Done():
			return r, false
		}
	}
}

func (w *Worker) onPlaces(entries []kv.Entry) {
	w.places = map[string]int64{}
	for _, entry := range entries {
		w.places[lastPart(entry)] = entry.Revision
	}
}

// keepPlaces reclaims the places that etcd has lost, also while a long step holds up the loop.
func (w *Worker) keepPlaces(ctx context.Context) {
	backoff := retry.Backoff{First: 200 * time.Millisecond, Max: 5 * time.Second}
	for ctx.Err() == nil && !w.alone {
		w.mu.Lock()
		places, moved := w.places, w.notifier.Wait()
		w.mu.Unlock()
		identity, _ := w.fleet.Identity()
		var err error
		for pkg, p := range w.own.of(identity.Name) {
			if p.Working && places != nil && places[pkg] == 0 && identity.Lease != 0 {
				err = errors.Join(err, reclaimPlace(ctx, &reader{store: w.fleet.KV(), pkg: pkg, mirrored: w.mirrored}, identity.Name, p))
			}
		}
		if err != nil {
			retry.Sleep(ctx, backoff.Next())
			continue
		}
		select {
		case <-moved:
		case <-ctx.Done():
		}
	}
}
