package rollout

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/mod/semver"

	"github.com/whorl-agent/whorl/api"
)

// atGate returns what one node's record means for a pending config.
func atGate(r Rollout, p Progress) (opens, blocks bool) {
	if p.isAhead(r) {
		return p.Working, false // it holds a place, and only a new revision can move it
	}
	// A node that is complete or erroring on an older config does not count for this one.
	waitsForCanary := r.inCanary() && !p.Working
	p = follow(p, r)
	return p.failedOnConfig(), p.Running != "" || p.State != api.RolloutComplete && !r.Paused && !waitsForCanary
}

// failedOnConfig reports a failure that new files could fix.
func (p Progress) failedOnConfig() bool { return p.State == api.RolloutErroring && !p.installing() }

// at returns the rollout with a new revision.
func (r Rollout) at(spec Spec) Rollout {
	return Rollout{Spec: spec, Revision: r.Revision + 1, Places: r.Places, Paused: r.Paused, Applied: max(time.Now().UnixNano(), r.Applied+1)}
}

func (r Rollout) released() Rollout { return r.at(*r.Pending) }

// revised returns the rollout after a spec is applied. A zero r is a new one.
func (r Rollout) revised(spec Spec, places int, force bool) (Rollout, error) {
	r.Places, r.Pending = places, nil
	switch {
	case r.Deleting && !force:
		return r, errors.New("it is being deleted; wait for that to end, or give -force to correct only its steps")
	case r.Deleting:
		r.Spec.Steps = spec.Steps
	case r.Spec.Version != "" && semver.Compare("v"+spec.Version, "v"+r.Spec.Version) < 0 && !force:
		return r, fmt.Errorf("version %s is lower than the fleet's %s; raise it, or give -force", spec.Version, r.Spec.Version)
	case spec.Version != r.Spec.Version:
		r = r.at(spec)
	case spec.digest() == r.Spec.digest():
		// A canary that is added now comes too late for this revision.
		if r.Spec.guards().Canary == nil && spec.guards().Canary != nil {
			r.CanaryPassed, r.Promoted = true, true
		}
		r.Spec = spec
	default:
		// Changed steps wait at the gate together with the files that they were written for.
		r.Spec.Selector, r.Spec.Budget, r.Pending = spec.Selector, spec.Budget, &spec
	}
	return r, nil
}
