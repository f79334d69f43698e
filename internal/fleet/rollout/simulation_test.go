package rollout

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/testenv"
)

var seeds = flag.Int("seeds", 2000, "how many interleavings the simulation tries")

// The simulation runs the real participant and operator code as coroutines, and a
// seeded scheduler picks who goes on at every store request and inside every step.
func TestSimulation(t *testing.T) {
	const shards = 4
	for shard := range shards {
		t.Run(fmt.Sprint(shard), func(t *testing.T) {
			t.Parallel()
			for seed := shard; seed < *seeds && !t.Failed(); seed += shards {
				(&world{t: t, seed: seed, Rand: rand.New(rand.NewPCG(uint64(seed), 0)), store: kv.NewLocal()}).run()
			}
		})
	}
}

type world struct {
	*rand.Rand
	t     *testing.T
	seed  int
	store *kv.Local
	nodes []*simNode
	log   []string

	faults   bool
	budget   int
	version  int
	config   int
	operator task
	decoded  mirroredRollout
}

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

type simNode struct {
	task
	name     string
	lease    kv.Lease
	logic    *participant
	gone     bool
	saw      [2]int64 // the rollout and the place, when it last woke
	retryDue bool     // a retry is due

	// What is true of the machine, whatever the records say.
	boots              int
	atWork, drained    bool
	installed          string
	configured, loaded string
	succeeded          bool // an install has, and nothing but a crash excuses another
}

func (n *simNode) nodeInfo() nodeInfo {
	return nodeInfo{Identity: fleet.Identity{Name: n.name, Lease: n.lease}, allowed: true, bootID: fmt.Sprint(n.boots)}
}

func (n *simNode) report(string, Progress) {}

func (n *simNode) run(_ context.Context, spec Spec, p Progress) (string, error) {
	step, config := p.Running, spec.Files["a.conf"]
	n.note("%s begins %s of %s %s", n.name, step, spec.Version, config)
	n.atWork = true
	if working := n.atWorkNow(); len(working) > n.budget {
		n.fail("%v are at work, over the budget of %d", working, n.budget)
	}
	switch {
	case step == Undrain:
		n.drained = false
	case step != Drain && step != Uninstall && !n.drained:
		n.fail("%s runs %s undrained", n.name, step)
	case step == Config && n.installed != spec.Version:
		n.fail("%s is configured for %s with %q installed", n.name, spec.Version, n.installed)
	case (step == Apply || step == Upgrade) && n.succeeded && n.installed == spec.Version:
		n.fail("%s repeats its %s", n.name, step)
	}

	for range 1 + n.IntN(12) {
		if !n.yield(struct{}{}) {
			return "", context.Canceled
		}
		if r := n.rollout(); cancels(r, p) && n.IntN(2) == 0 {
			if step == Apply || step == Upgrade || step == Uninstall {
				n.fail("%s had its %s interrupted", n.name, step)
			}
			return "", errSuperseded
		}
	}
	if step == Config && strings.HasPrefix(config, "bad") || n.faults && n.IntN(12) == 0 {
		n.note("%s fails", n.name)
		return "", errors.New("failed")
	}
	switch action, _ := spec.action(step); step {
	case Drain:
		n.drained = true
	case Apply, Upgrade:
		n.installed, n.succeeded = spec.Version, true
	case Config:
		n.configured = spec.Version + config
	case Uninstall:
		n.installed, n.succeeded = "", false
	case Interrupt:
		if n.loaded = n.configured; action.Reboot {
			n.boots++
			n.cancel()
		}
	}
	return "", nil
}

// rollout decodes each write once, which halves the simulation's time.
func (w *world) rollout() Rollout {
	if entry, _ := w.store.Get(context.Background(), rolloutKey("p")); entry.Revision != w.decoded.written {
		r, _ := kv.Decode[Rollout](entry)
		w.decoded = mirroredRollout{r, entry.Revision}
	}
	return w.decoded.Rollout
}

// atWorkNow counts a node from its first step until its record is complete or gone.
func (w *world) atWorkNow() []string {
	var names []string
	for _, n := range w.nodes {
		if n.atWork && !n.gone {
			names = append(names, n.name)
		}
	}
	return names
}

func (w *world) note(format string, args ...any) { w.log = append(w.log, fmt.Sprintf(format, args...)) }

func (w *world) fail(format string, args ...any) {
	w.t.Errorf("seed %d: %s\n%s", w.seed, fmt.Sprintf(format, args...), strings.Join(w.log, "\n"))
}

func (w *world) join() {
	n := &simNode{name: fmt.Sprint("n", len(w.nodes))}
	n.world, w.nodes = w, append(w.nodes, n)
	n.boot()
}

func (n *simNode) boot() {
	n.kill()
	if n.lease == 0 {
		n.lease, _ = n.store.Grant(context.Background(), time.Minute)
		_, err := n.store.Commit(context.Background(), nil, kv.Put(fleet.Absent(n.name).Key, fleet.Record{Name: n.name, AllowRollouts: true}, n.lease))
		testenv.Must(n.t, err)
	}
	n.logic, n.retryDue, n.succeeded = newParticipant(link{n.store, &n.task}, n, "p"), true, false
}

func (n *simNode) expire() {
	n.kill()
	testenv.Must(n.t, n.store.Revoke(context.Background(), n.lease))
	n.lease = 0
}

// wakes is faithful to the worker: only the rollout's key, the node's own place and
// its retries wake it. So a lost wake-up shows as a rollout that never ends.
func (n *simNode) wakes() bool {
	if n.gone || n.resume != nil {
		return !n.gone
	}
	rollout, _ := n.store.Get(context.Background(), rolloutKey("p"))
	place, _ := n.store.Get(context.Background(), placeKey(n.name, "p"))
	if now := [2]int64{rollout.Revision, place.Revision}; n.retryDue || now != n.saw {
		n.saw, n.retryDue, n.logic.retryAt = now, false, time.Time{}
		n.start(n.world, func(ctx context.Context) {
			boots := n.boots
			err := n.logic.advance(ctx)
			n.retryDue = err != nil || !n.logic.retryAt.IsZero()
			if n.boots != boots {
				n.logic = newParticipant(link{n.store, &n.task}, n, "p")
			}
		})
	}
	return n.resume != nil
}

// tick lets someone take a step, and reports whether anyone could.
func (w *world) tick() bool {
	if w.operator.resume != nil && w.IntN(3) == 0 {
		w.operator.step()
		return true
	}
	first := w.IntN(len(w.nodes))
	for i := range w.nodes {
		if n := w.nodes[(first+i)%len(w.nodes)]; n.wakes() {
			n.step()
			if entry, _ := w.store.Get(context.Background(), progressKey("p", n.name)); entry.Revision == 0 || strings.Contains(string(entry.Value), `"state":"complete"`) {
				n.atWork = false
			}
			return true
		}
	}
	return w.operator.resume != nil
}

// operate repeats a command until it gets through, as a person would.
func (w *world) operate(what string, command func(context.Context, kv.Store) error) {
	for w.operator.resume != nil {
		w.tick()
	}
	w.note("operator: %s", what)
	w.operator.start(w, func(ctx context.Context) {
		store := link{w.store, &w.operator}
		for command(ctx, store) != nil && ctx.Err() == nil {
			continue
		}
	})
}

func (w *world) apply(quality string) {
	w.config++
	spec := fullSpec(fmt.Sprint(w.version, ".0.0"), fmt.Sprint(quality, w.config))
	spec.Budget, spec.Steps[Interrupt] = fmt.Sprint(w.budget), Action{Reboot: w.seed%3 == 0}
	w.operate("apply "+spec.Version+" "+spec.Files["a.conf"], func(ctx context.Context, store kv.Store) error {
		_, err := ApplySpec(ctx, store, spec, false, false)
		return err
	})
}

func (w *world) act(action api.RolloutAction) {
	w.operate(string(action), func(ctx context.Context, store kv.Store) error { return Operate(ctx, store, "p", action) })
}

func (w *world) disturb() {
	n := w.nodes[w.IntN(len(w.nodes))]
	switch event := w.IntN(12); {
	case event < 3:
		w.apply("good")
	case event == 3:
		w.apply("bad")
	case event == 4:
		w.version++
		w.apply("good")
	case event == 5:
		w.act([]api.RolloutAction{api.RolloutPause, api.RolloutResume}[w.IntN(2)])
	case event == 6:
		w.join()
	case n.gone:
	case event == 7 && n != w.nodes[0]:
		n.expire()
		n.gone = true
		w.operate("forget "+n.name, func(ctx context.Context, store kv.Store) error {
			_, err := Forget(ctx, store, n.name)
			return err
		})
	default:
		if w.note("%s crashes", n.name); event == 8 {
			n.expire()
		}
		n.boot()
	}
}

func (w *world) settle() {
	for range 50_000 {
		if !w.tick() {
			return
		}
	}
	w.fail("it never settles")
}

func (w *world) run() {
	w.faults, w.budget, w.version = true, 1+w.IntN(2), 1
	defer func() {
		for _, n := range w.nodes {
			n.kill()
		}
		w.operator.kill()
	}()
	for range 2 + w.IntN(2) {
		w.join()
	}
	w.apply("good")
	for range 2 + w.IntN(5) {
		for range w.IntN(100) {
			w.tick()
		}
		w.disturb()
	}

	w.apply("good")
	w.act(api.RolloutResume)
	w.faults = false
	w.settle()
	want := fmt.Sprint(w.version, ".0.0good", w.config)
	live := slices.DeleteFunc(slices.Clone(w.nodes), func(n *simNode) bool { return n.gone })
	for _, n := range live {
		if n.configured != want || n.loaded != want || n.drained {
			w.fail("%s ends on %q, has loaded %q, drained: %t; want %q", n.name, n.configured, n.loaded, n.drained, want)
		}
	}
	if statuses, err := Statuses(context.Background(), w.store, "p"); err != nil || !statuses[0].Done || len(statuses[0].Nodes) != len(live) {
		w.fail("status %+v, %v", statuses, err)
	}

	if w.seed%4 == 0 {
		w.act(api.RolloutDelete)
		w.settle()
		left, _, _ := w.store.List(context.Background(), "")
		if len(left) != len(live) || slices.ContainsFunc(live, func(n *simNode) bool { return n.installed != "" }) {
			w.fail("after the deletion there are %d keys for %d nodes", len(left), len(live))
		}
	}
}
