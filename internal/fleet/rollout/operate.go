package rollout

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// Refusal is an error of the request, not of the store.
type Refusal struct {
	error
	NotFound bool
}

func unknown(pkg string) error {
	return Refusal{fmt.Errorf("there is no rollout of package %q; \"whorl rollout status\" lists them", pkg), true}
}

func refusal(pkg, format string, args ...any) error {
	return Refusal{error: fmt.Errorf("package %s: %s", pkg, fmt.Sprintf(format, args...))}
}

// ApplySpec starts or changes a rollout, and returns what each node will do.
func ApplySpec(ctx context.Context, store kv.Store, spec Spec, force, dryRun bool) (plan api.RolloutPlan, err error) {
	spec = spec.summarized(true)
	s, err := readSurvey(ctx, store, spec)
	if err != nil {
		return plan, err
	}
	triedGate := false // once only, or busy nodes could starve the apply
	err = update(ctx, store, spec.Name, func(c *change) (bool, error) {
		before := c.before.Rollout
		if node := leftDrained(before.Spec, spec, s.records); node != "" && !force {
			return false, refusal(spec.Name, "%s would stay drained; keep the undrain block until it is complete, or give -force", node)
		}
		after, err := c.applied(ctx, s, spec, force)
		if err != nil {
			return false, err
		}
		if plan = planOf(before, after, s); dryRun || plan.Change == unchanged {
			return true, nil
		}
		// Each write in format 1 sends the files to every node, so a config does not stop at an open gate.
		if after.Pending != nil && !before.guarded() && !after.guarded() && !triedGate {
			triedGate = true
			if blocking, tally, err := c.scanGate(ctx, after); err != nil {
				return false, err
			} else if len(blocking) == 0 {
				return c.revise(ctx, after.released(), tally)
			}
		}
		return c.revise(ctx, after, s.tally(before))
	})
	return plan, err
}

// applied returns the rollout after a spec is applied, or why it cannot be.
func (c *change) applied(ctx context.Context, s survey, spec Spec, force bool) (Rollout, error) {
	r, ahead := c.before.Rollout, false
	if r.Revision == 0 { // the numbers go on after an undo that uninstalled
		h, err := readHistory(ctx, c.store, spec.Name)
		if err != nil {
			return r, err
		}
		for _, one := range h {
			r.Revision = one.Revision
		}
	}
	// A new revision must come after all that the nodes have seen, whatever the clocks say.
	newest := r.Applied
	for _, p := range s.records {
		ahead, newest = ahead || p.isAhead(r), max(newest, p.Applied)
	}
	after, err := r.revised(spec, spec.places(s.live(Rollout{Spec: spec})), force)
	if err != nil {
		return r, refusal(spec.Name, "%v", err)
	}
	if ahead && force && after.Revision == r.Revision && after.Pending == nil {
		after = after.at(spec)
	}
	if after.Revision != r.Revision {
		after.Applied = max(after.Applied, newest+1)
	}
	if !after.guarded() || r.guarded() {
		return after, nil
	}
	b, err := readBudget(ctx, c.store, spec.Name, plainFormat)
	if err != nil {
		return r, err
	}
	c.guards = append(c.guards, b.entry.Unchanged())
	placed, err := holders(ctx, c.store, spec.Name, false)
	if err != nil {
		return r, err
	}
	if old := slices.DeleteFunc(placed, func(node string) bool { return !s.isOld(node) }); len(old) > 0 {
		return r, refusal(spec.Name, "%s holds a place, and its whorl is too old for require, soak, canary and on_failure, so it could be left drained; "+
			"wait until it is complete, or upgrade it", nameSome(old, named))
	}
	return after, nil
}

// leftDrained names a node that still needs an undrain step which the new spec drops.
func leftDrained(before, after Spec, nodes map[string]Progress) string {
	_, had := before.action(Undrain)
	if _, has := after.action(Undrain); had && !has {
		for _, name := range slices.Sorted(maps.Keys(nodes)) {
			if nodes[name].UndrainDue {
				return name
			}
		}
	}
	return ""
}

// Operate carries out any action on a rollout but applying it.
func Operate(ctx context.Context, store kv.Store, pkg string, action api.RolloutAction) error {
	return update(ctx, store, pkg, func(c *change) (bool, error) {
		if action != api.RolloutPause {
			if err := c.fitPlaces(ctx); err != nil {
				return false, err
			}
		}
		r := c.before.Rollout
		switch canary := r.Spec.guards().Canary; {
		case r.Revision == 0:
			return false, unknown(pkg)
		case action == api.RolloutPause, action == api.RolloutResume:
			r.Paused = action == api.RolloutPause
		case action == api.RolloutDelete:
			r.Deleting, r.Pending, r.Undoes = true, nil, 0
		case action == api.RolloutRetry: // any write ends the nodes' backoff
		case action == api.RolloutPromote && (!r.inCanary() || !canary.Manual):
			return false, refusal(pkg, "no canary with manual = true is waiting; \"whorl rollout status\" says what it waits for")
		case action == api.RolloutPromote:
			r.Promoted = true
		case action == api.RolloutUndo && r.Pending != nil: // no node has run it
			r.Pending = nil
			return c.revise(ctx, r, newTally(r))
		case action == api.RolloutUndo:
			return c.undo(ctx, false)
		default:
			return false, Refusal{fmt.Errorf("%q is not pause, resume, retry, promote, undo or delete", action), true}
		}
		return c.write(ctx, r)
	})
}

// fitPlaces lowers a budget that is a percentage to that of the nodes that are left, since an
// undo or a deletion may come long after the apply that counted them.
func (c *change) fitPlaces(ctx context.Context) error {
	r := &c.before.Rollout
	if r.Places <= 1 || !strings.HasSuffix(r.Spec.Budget, "%") {
		return nil
	}
	s, err := readSurvey(ctx, c.store, r.Spec)
	r.Places = min(r.Places, r.Spec.places(s.live(Rollout{Spec: r.Spec})))
	return err
}

// undo makes a new revision of the last sound one. Nodes that are still complete on that run nothing.
func (c *change) undo(ctx context.Context, stayPaused bool) (won bool, err error) {
	r, pkg := c.before.Rollout, c.before.pkg
	h, err := readHistory(ctx, c.store, pkg)
	if err != nil {
		return false, err
	}
	back := h.present(r).Back
	base, kept := h.find(back)
	after := r.at(base.Spec)
	switch {
	case r.Undoes != 0:
		return false, refusal(pkg, "revision %d is itself the undo of revision %d; apply the package that you want", r.Revision, r.Undoes)
	case r.Deleting:
		return false, refusal(pkg, "it is being deleted; wait for that to end, and apply it again")
	case back == backToNothing:
		after.Spec, after.Deleting = r.Spec, true
	case !kept:
		return false, refusal(pkg, "the revision before %d was not recorded, since an older whorl replaced it; apply its file with -force", r.Revision)
	default:
		// A node that this revision has drained must still be let back.
		if undrain, had := r.Spec.Steps[Undrain]; had && base.Spec.Steps[Undrain].Command == nil {
			after.Spec.Steps = map[Step]Action{Undrain: undrain}
			maps.Copy(after.Spec.Steps, base.Spec.Steps)
		}
	}
	after.Undoes, after.Paused = r.Revision, r.Paused && stayPaused
	return c.revise(ctx, after, newTally(r))
}

// update tries a change until no other write comes first, and then does the shared work.
func update(ctx context.Context, store kv.Store, pkg string, try func(*change) (done bool, err error)) error {
	for rollouts := (&reader{store: store, pkg: pkg}); ; {
		r, err := rollouts.read(ctx)
		if err != nil {
			return err
		}
		c := newChange(store, r)
		done, err := try(c)
		if err != nil || done && len(c.ops) == 0 {
			return err
		}
		if done { // a client that disconnects must not leave this half done
			_, err = coordinate(context.WithoutCancel(ctx), rollouts, "", command)
			return err
		}
	}
}

// Forget takes a node that has left the fleet out of every rollout, and describes each.
func Forget(ctx context.Context, store kv.Store, node string) (released []string, err error) {
	packages, err := packageNames(ctx, store)
	for _, pkg := range packages {
		had, err := forgetIn(ctx, store, pkg, node)
		if err == nil {
			_, err = coordinate(context.WithoutCancel(ctx), &reader{store: store, pkg: pkg}, "", command)
		}
		if err != nil {
			return released, err
		}
		if had {
			released = append(released, "its part in the rollout of "+pkg)
		}
	}
	return released, err
}

// packageNames also goes by the nodes' records, which outlast a rollout that etcd has lost.
func packageNames(ctx context.Context, store kv.Store) (names []string, err error) {
	const all = "progress/"
	for after, more := "", true; more && err == nil; {
		more = false
		_, err = store.Scan(ctx, all, after, func(entry kv.Entry) bool {
			pkg, _, _ := strings.Cut(strings.TrimPrefix(entry.Key, all), "/")
			names, after, more = append(names, pkg), pkg+"/\x7f", true // past every escaped name
			return false
		})
	}
	if err == nil {
		_, err = store.Scan(ctx, rolloutsPrefix, "", func(entry kv.Entry) bool {
			names = append(names, lastPart(entry))
			return true
		})
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), err
}

func forgetIn(ctx context.Context, store kv.Store, pkg, node string) (bool, error) {
	progress, err := store.Stat(ctx, progressKey(pkg, node))
	if err != nil {
		return false, err
	}
	place, err := store.Stat(ctx, placeKey(node, pkg))
	if err != nil || progress.Revision+place.Revision == 0 {
		return false, err
	}
	ops := []kv.Op{kv.Delete(progress.Key)}
	if place.Revision != 0 {
		ops = slices.Concat(ops, giveUpPlace(pkg, node))
	}
	done, err := store.Commit(ctx, []kv.Guard{fleet.Absent(node), place.Unchanged()}, ops...)
	if err == nil && !done {
		err = fmt.Errorf("node %q has just come back or been admitted; try again", node)
	}
	return done, err
}
