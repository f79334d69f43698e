package rollout

import (
	"errors"
	"fmt"
	"maps"

	"golang.org/x/mod/semver"

	"github.com/whorl-agent/whorl/api"
)

// gateOpens reports whether a pending config may be released, given the records of
// the nodes that take part.
func gateOpens(r Rollout, nodes []Progress) bool {
	allComplete, running := true, false
	for _, p := range nodes {
		// A node that is complete or erroring on an older config does not count for this one.
		p = follow(p, r)
		if p.failedOnConfig() {
			return true
		}
		allComplete = allComplete && p.State == api.RolloutComplete
		running = running || p.Running != ""
	}
	return !running && (allComplete || r.Paused)
}

// failedOnConfig reports a failure that new files could fix.
func (p Progress) failedOnConfig() bool { return p.State == api.RolloutErroring && !p.installing() }

func (r Rollout) released() Rollout {
	r.Spec, r.Pending = *r.Pending, nil
	r.Revision++
	return r
}

// revised returns the rollout after a spec is applied. A zero r is a new one.
func (r Rollout) revised(spec Spec, places int, force bool) (Rollout, error) {
	r.Places, r.Pending = places, nil
	switch {
	case r.Deleting && !force:
		return r, errors.New("it is being deleted; wait for that to end, or give -force to correct only its steps")
	case r.Deleting:
		r.Spec.Steps = spec.Steps
	case r.Revision > 0 && semver.Compare("v"+spec.Version, "v"+r.Spec.Version) < 0 && !force:
		return r, fmt.Errorf("version %s is lower than the fleet's %s; raise it, or give -force", spec.Version, r.Spec.Version)
	case spec.Version != r.Spec.Version:
		r.Spec = spec
		r.Revision++
	case maps.Equal(spec.Files, r.Spec.Files):
		r.Spec = spec
	default:
		// Changed steps wait at the gate together with the files that they were written for.
		r.Spec.Selector, r.Spec.Budget, r.Pending = spec.Selector, spec.Budget, &spec
	}
	return r, nil
}
