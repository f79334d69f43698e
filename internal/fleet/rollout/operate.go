package rollout

import (
	"context"
	"fmt"
	"maps"
	"slices"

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

// ApplySpec starts or changes a rollout, and returns what each node will do.
func ApplySpec(ctx context.Context, store kv.Store, spec Spec, force, dryRun bool) (api.RolloutPlan, error) {
	members, err := fleet.Nodes(ctx, store)
	if err != nil {
		return api.RolloutPlan{}, err
	}
	nodes, _, err := readProgress(ctx, store, spec.Name)
	if err != nil {
		return api.RolloutPlan{}, err
	}
	var plan api.RolloutPlan
	err = updateRollout(ctx, store, spec.Name, func(r *Rollout) (bool, error) {
		if node := leftDrained(r.Spec, spec, nodes); node != "" && !force {
			return false, Refusal{error: fmt.Errorf("package %s: %s would stay drained; keep the undrain block until it is complete, or give -force", spec.Name, node)}
		}
		before := *r
		takingPart := participants(members, nodes, spec)
		if *r, err = r.revised(spec, spec.places(len(takingPart)), force); err != nil {
			return false, Refusal{error: fmt.Errorf("package %s: %w", spec.Name, err)}
		}
		plan = planOf(before, *r, members, takingPart)
		return !dryRun && plan.Change != unchanged, nil
	})
	return plan, err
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

// Operate pauses, resumes, retries or deletes a rollout.
func Operate(ctx context.Context, store kv.Store, pkg string, action api.RolloutAction) error {
	return updateRollout(ctx, store, pkg, func(r *Rollout) (bool, error) {
		if r.Revision == 0 {
			return false, unknown(pkg)
		}
		switch action {
		case api.RolloutPause, api.RolloutResume:
			r.Paused = action == api.RolloutPause
		case api.RolloutDelete:
			r.Deleting, r.Pending = true, nil
		case api.RolloutRetry: // any write ends the nodes' backoff
		default:
			return false, Refusal{fmt.Errorf("%q is not pause, resume, retry or delete", action), true}
		}
		return true, nil
	})
}

// updateRollout writes the rollout if change says so, and then does the shared work.
func updateRollout(ctx context.Context, store kv.Store, pkg string, change func(*Rollout) (bool, error)) error {
	for {
		r, entry, err := kv.Read[Rollout](ctx, store, rolloutKey(pkg))
		if err != nil {
			return err
		}
		if write, err := change(&r); err != nil || !write {
			return err
		}
		won, err := store.Commit(ctx, []kv.Guard{entry.Unchanged()}, kv.Put(entry.Key, r, 0))
		if err != nil {
			return err
		}
		if won { // a client that disconnects must not leave this half done
			return coordinate(context.WithoutCancel(ctx), store, pkg, true)
		}
	}
}

// Forget takes a node that has left the fleet out of every rollout, and describes each.
func Forget(ctx context.Context, store kv.Store, node string) ([]string, error) {
	rollouts, _, err := store.List(ctx, rolloutsPrefix)
	var released []string
	for _, entry := range rollouts {
		pkg := lastPart(entry)
		had, err := forgetIn(ctx, store, pkg, node)
		if err == nil {
			err = coordinate(context.WithoutCancel(ctx), store, pkg, true)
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

func forgetIn(ctx context.Context, store kv.Store, pkg, node string) (bool, error) {
	progress, err := store.Get(ctx, progressKey(pkg, node))
	if err != nil {
		return false, err
	}
	place, err := store.Get(ctx, placeKey(node, pkg))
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
