package rollout

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/testenv"
)

var seeds = flag.Int("seeds", 1000, "how many interleavings the simulation tries")

// The simulation runs the real participant and operator code as coroutines, and a
// seeded scheduler picks who goes on at every store request and inside every step.
func TestSimulation(t *testing.T) {
	// Only one coroutine runs at a time, so the detector can find nothing, and it is many times slower.
	if testenv.RaceDetector {
		plain := exec.CommandContext(t.Context(), "go", "test", "-race=false", "-vet=off", "-count=1", "-run=^TestSimulation$", ".", fmt.Sprint("-seeds=", *seeds))
		if out, err := plain.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	const shards = 4
	for shard := range shards {
		t.Run(fmt.Sprint(shard), func(t *testing.T) {
			t.Parallel()
			for seed := shard; seed < *seeds && !t.Failed(); seed += shards {
				w := &world{t: t, seed: seed, Rand: rand.New(rand.NewPCG(uint64(seed), 0)), store: kv.NewLocal(), configs: map[string]string{}, exposed: map[string]map[string]bool{}}
				w.run()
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
	guards   *Guards
	version  int
	configs  map[string]string // by digest
	operator task
	reader   reader
	backup   []kv.Entry
	// exposed are the nodes that have run each config that cannot work.
	exposed map[string]map[string]bool
	// replaced counts the occasions on which a canary by count may choose again.
	replaced int
}

// rollout decodes each write once, which halves the simulation's time.
func (w *world) rollout() stored {
	w.reader.store, w.reader.pkg = w.store, "p"
	r, _ := w.reader.read(context.Background())
	return r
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
	if !w.t.Failed() {
		w.t.Errorf("seed %d, guards %s: %s\n%s", w.seed, encode(w.guards), fmt.Sprintf(format, args...), strings.Join(w.log[max(len(w.log)-60, 0):], "\n"))
	}
}

func (w *world) join() {
	n := &simNode{name: fmt.Sprint("n", len(w.nodes)), machine: fmt.Sprint("m", len(w.nodes))}
	n.world, w.nodes = w, append(w.nodes, n)
	n.boot()
}

func (w *world) live() []*simNode {
	return slices.DeleteFunc(slices.Clone(w.nodes), func(n *simNode) bool { return n.gone })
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
			// The fleet's record is the newer of the two for a moment.
			if entry, _ := w.store.Get(context.Background(), progressKey("p", n.name)); !strings.Contains(string(entry.Value), `"working":true`) {
				n.atWork = false
			}
			return true
		}
	}
	return w.operator.resume != nil
}

func (w *world) awaitOperator() {
	for w.operator.resume != nil {
		w.tick()
	}
}

// operate repeats a command until it gets through or is refused, as a person would.
func (w *world) operate(what string, command func(context.Context, kv.Store) error) {
	w.awaitOperator()
	w.note("operator: %s", what)
	w.operator.start(w, func(ctx context.Context) {
		store := link{w.store, &w.operator}
		for err := errors.New("not yet"); err != nil && ctx.Err() == nil; {
			if _, refused := errors.AsType[Refusal](err); refused {
				w.note("refused: %v", err)
				return
			}
			err = command(ctx, store)
		}
	})
}

func (w *world) apply(quality string) (config string) {
	config = fmt.Sprint(quality, len(w.configs))
	spec := fullSpec(fmt.Sprint(w.version, ".0.0"), config)
	spec.Budget, spec.Steps[Interrupt], spec.Guards = fmt.Sprint(w.budget), Action{Reboot: w.seed%3 == 0}, w.guards
	w.configs[spec.digest()] = config
	w.operate("apply "+spec.Version+" "+config, func(ctx context.Context, store kv.Store) error {
		_, err := ApplySpec(ctx, store, spec, false, false)
		return err
	})
	return spec.Version + config
}

func (w *world) act(action api.RolloutAction) {
	w.operate(string(action), func(ctx context.Context, store kv.Store) error { return Operate(ctx, store, "p", action) })
}

func (w *world) forget(n *simNode) {
	w.replaced++
	w.operate("forget "+n.name, func(ctx context.Context, store kv.Store) error {
		_, err := Forget(ctx, store, n.name)
		return err
	})
}

// restore puts back the backup, which may be of nothing. Nodes that are at work reclaim
// their places first, as restoreGrace lets them.
func (w *world) restore() {
	w.awaitOperator()
	w.note("etcd is restored to %d keys", len(w.backup))
	w.replaced += 2
	entries, _, _ := w.store.List(context.Background(), "")
	commit := func(op kv.Op) {
		_, err := w.store.Commit(context.Background(), nil, op)
		testenv.Must(w.t, err)
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Key, "nodes/") {
			commit(kv.Delete(entry.Key))
		}
	}
	for _, entry := range w.backup {
		if entry.Lease == 0 {
			commit(kv.Op{Key: entry.Key, Value: entry.Value})
		}
	}
	for _, n := range w.live() {
		if n.boot(); n.own.Working {
			testenv.Must(w.t, reclaimPlace(context.Background(), &reader{store: w.store, pkg: "p"}, n.name, n.own))
		}
	}
	for _, n := range w.nodes {
		if n.gone {
			w.forget(n)
		}
	}
}

func (w *world) disturb() {
	n := w.nodes[w.IntN(len(w.nodes))]
	qualities := []string{"bad", "broken", "flaky"}
	if w.guards == nil {
		qualities = qualities[:1]
	}
	switch event := w.IntN(17); {
	case event < 2:
		w.apply("good")
	case event < 4:
		w.version += w.IntN(2)
		w.apply(qualities[w.IntN(len(qualities))])
	case event == 4:
		w.version++
		w.apply("good")
	case event == 5:
		w.act([]api.RolloutAction{api.RolloutPause, api.RolloutResume}[w.IntN(2)])
	case event == 6:
		w.join()
	case event == 7:
		w.act(api.RolloutUndo)
	case event == 8:
		w.act(api.RolloutPromote)
	case event == 9:
		w.backup, _, _ = w.store.List(context.Background(), "")
	case event == 10, event == 11 && w.backup != nil:
		w.restore()
	case n.gone:
	case event == 12:
		n.reimage()
	case event == 13 && n != w.nodes[0]:
		n.expire()
		n.gone = true
		w.forget(n)
	default:
		if w.note("%s crashes", n.name); event == 14 {
			w.replaced++
			n.expire()
		}
		n.boot()
	}
}

// settle reports whether all came to rest. A node that fails on its config never does.
func (w *world) settle(ticks int) bool {
	for range ticks {
		if !w.tick() {
			return true
		}
	}
	return false
}

func (w *world) expectAllOn(want string) {
	if !w.settle(50_000) {
		w.fail("it never settles")
	}
	for _, n := range w.live() {
		if n.configured != want || n.loaded != want || n.drained || n.own.State != api.RolloutComplete {
			w.fail("%s ends on %q, has loaded %q, drained: %t; want %q; %#v", n.name, n.configured, n.loaded, n.drained, want, n.own)
		}
	}
	if statuses, err := Statuses(context.Background(), w.store, "p"); err != nil || !statuses[0].Done || len(statuses[0].Nodes) != len(w.live()) {
		w.fail("status %+v, %v", statuses, err)
	}
}

func (w *world) chooseGuards() {
	canary := []*Canary{nil, {Count: 1}, {Count: 2}, {Selector: map[string]string{"name": "n0"}}, {Count: 1, Manual: true}}[w.IntN(5)]
	w.guards = &Guards{Soak: time.Minute, Canary: canary, Undo: w.IntN(2) == 0}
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
	if w.IntN(3) > 0 {
		w.chooseGuards()
	}
	w.apply("good")
	for range 2 + w.IntN(5) {
		for range w.IntN(400) {
			w.tick()
		}
		w.disturb()
	}

	w.act(api.RolloutResume)
	w.awaitOperator()
	w.faults = false
	want := w.mend()
	switch w.expectAllOn(want); w.seed % 4 {
	case 0:
		w.act(api.RolloutDelete)
		w.settle(50_000)
		left, _, _ := w.store.List(context.Background(), "")
		if len(left) != len(w.live()) || slices.ContainsFunc(w.live(), func(n *simNode) bool { return n.installed != "" }) {
			w.fail("after the deletion there are %d keys", len(left))
		}
	case 1:
		w.aBadChangeUndoesItself(want)
	}
}

// mend applies a good config, perhaps in the other format, and sees it through.
func (w *world) mend() (want string) {
	if w.IntN(4) == 0 && w.guards == nil {
		w.chooseGuards()
	}
	for try := 0; try < 50; try++ {
		want = w.apply("good")
		w.awaitOperator()
		// An undo may be under way, or may have taken this change back with the one before.
		for range 2 { // the first may promote the revision before
			w.settle(5000)
			w.act(api.RolloutPromote)
			w.settle(5000)
		}
		statuses, _ := Statuses(context.Background(), w.store, "p")
		switch r := w.rollout(); {
		case r.Revision == 0 || r.Undoes != 0:
		case strings.Contains(fmt.Sprint(statuses[0].WaitingFor), "widen the canary"):
			w.guards = &Guards{Soak: time.Minute}
			w.version++
		default:
			return want
		}
	}
	return want
}

func (w *world) aBadChangeUndoesItself(sound string) {
	w.guards = &Guards{Soak: time.Minute, Canary: &Canary{Count: 1}, Undo: true}
	w.version, w.replaced = w.version+w.IntN(2), 0
	for _, n := range w.live() {
		n.steps = 0
	}
	w.apply([]string{"bad", "broken", "flaky"}[w.IntN(3)])
	w.expectAllOn(sound)
	if ran := slices.DeleteFunc(w.live(), func(n *simNode) bool { return n.steps == 0 }); len(ran) != 1 {
		w.fail("%d nodes ran steps for a change that failed at its canary", len(ran))
	}
}
