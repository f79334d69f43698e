package cordon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/retry"
	"github.com/whorl-agent/whorl/internal/rules"
)

// A conflict means that another node or a kubelet has just written, so the next try comes soon.
const (
	conflictTries = 8
	conflictPause = 20 * time.Millisecond
)

// actor is what one goroutine needs to act on a scheduler, and the little that it remembers.
type actor struct {
	scheduler Scheduler
	settings  Settings
	log       hclog.Logger
	busy      func() bool

	closedAt  time.Time // when the node was first seen with a cordon of whorl's
	members   int
	countedAt time.Time
}

// round is one reading of the node, and the writes that follow from it.
type round struct {
	*actor
	conditions []rules.Status

	read     bool
	node     Node // follows the writes
	capped   string
	eviction eviction
	held     bool // the eviction waits for a rollout
	blocked  Blocked
	evicted  bool
}

// act brings the node in line with the conditions. The round says how far it came, also with an error.
func (a *actor) act(ctx context.Context, conditions []rules.Status) (*round, error) {
	for try := 1; ; try++ {
		r := &round{actor: a, conditions: conditions}
		err := r.run(ctx)
		if !errors.Is(err, ErrConflict) || try == conflictTries || !retry.Sleep(ctx, rand.N(time.Duration(try-1)*conflictPause+1)) {
			return r, err
		}
	}
}

func (r *round) run(ctx context.Context) (err error) {
	if r.node, err = r.scheduler.Read(ctx); err != nil {
		return err
	}
	r.read = true
	wasClosed, limited := len(standing(r.node)) > 0, !r.settings.MaxCordoned.unlimited()
	cordons := wantedCordons(r.conditions, r.node)

	// Each step is tried whatever came of the one before, so that a missing right costs only its own.
	var placeErr error
	if len(cordons) > 0 && !wasClosed && limited {
		if r.capped, placeErr = r.takePlace(ctx); errors.Is(placeErr, ErrConflict) {
			return placeErr
		}
		if placeErr != nil || r.capped != "" {
			cordons = nil
		}
	}
	writeErr := r.mark(ctx, cordons, limited)
	switch closed := len(standing(r.node)) > 0; {
	case writeErr != nil || placeErr != nil:
	case !closed || !limited:
		placeErr = r.leave(ctx)
	case wasClosed:
		placeErr = r.keepPlace(ctx)
	}
	if writeErr != nil || placeErr != nil {
		// Work is not evicted from a node whose place is in doubt.
		return both(writeErr, placeErr)
	}
	return r.evict(ctx)
}

// both joins two errors on one line, and gives the same one once.
func both(a, b error) error {
	if a == nil || b == nil || a.Error() == b.Error() {
		return cmp.Or(a, b)
	}
	return fmt.Errorf("%w; also, %w", a, b)
}

func (r *round) mark(ctx context.Context, cordons map[string][]string, limited bool) error {
	before := r.node
	marks := before.Marks
	marks.Cordons, marks.Member = cordons, ""
	if limited && slices.ContainsFunc(r.conditions, acts) {
		marks.Member = r.settings.GroupName()
	}
	marks.Starting = marks.Starting && !mayStart(r.conditions, before)
	if err := r.write(ctx, marks); err != nil {
		return err
	}

	names := slices.Compact(slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(cordons))...))))
	switch wasClosed := len(standing(before)) > 0; {
	case slices.ContainsFunc(before.Lifted, func(key string) bool { return cordons[key] != nil }):
		r.log.Warn(`someone removed the cordon, and it is back; to keep the node open, use "whorl silence"`, "conditions", names)
	case len(cordons) > 0 && !wasClosed:
		r.log.Warn("cordoned the node", "conditions", names)
	case len(cordons) == 0 && wasClosed && !before.Foreign:
		r.log.Info("lifted the cordon")
	}
	if before.Starting && !marks.Starting {
		r.log.Info("lifted the startup taint")
	}
	return nil
}

func (r *round) write(ctx context.Context, marks Marks) error {
	if marks.equal(r.node.Marks) && len(r.node.Lifted) == 0 {
		return nil
	}
	err := r.scheduler.Write(ctx, marks)
	if err == nil {
		r.node.Marks, r.node.Lifted = marks, nil
	}
	return err
}

func (r *round) evict(ctx context.Context) (err error) {
	if len(r.node.Cordons) == 0 {
		r.closedAt = time.Time{}
		return nil
	}
	if r.closedAt.IsZero() {
		r.closedAt = time.Now()
	}
	r.eviction = wantedEviction(r.conditions, r.node, r.closedAt, time.Now())
	switch due := len(r.eviction.keys) > 0; {
	case due && r.busy():
		r.held = true
	case due, r.node.Draining && !r.eviction.keep:
		r.evicted, err = r.scheduler.Evict(ctx, r.eviction.keys)
	}
	if errors.As(err, &r.blocked) {
		return nil
	}
	return err
}

// outcomes says what has become of each action that is due.
func (r *round) outcomes(err error) map[string]rules.Outcome {
	outcomes := map[string]rules.Outcome{}
	for _, c := range r.conditions {
		cordoned := slices.ContainsFunc(slices.Collect(maps.Values(standing(r.node))), func(names []string) bool { return slices.Contains(names, c.Name) })
		switch {
		case cordoned:
			outcomes[c.Name] = rules.Outcome{Progress: rules.Applied, Detail: "cordoned" + r.evictionDetail(c, err)}
		case !acts(c) || c.State != rules.Failing:
		case isSilenced(c, r.node):
			outcomes[c.Name] = rules.Outcome{Progress: rules.Silenced, Detail: "not cordoned: the condition is silenced"}
		case r.node.Foreign:
			outcomes[c.Name] = rules.Outcome{Progress: rules.Applied, Detail: "someone else has closed the node, so whorl leaves it to them"}
		case r.node.Starting:
			outcomes[c.Name] = rules.Outcome{Progress: rules.Applied, Detail: "the startup taint stays"}
		case r.capped != "":
			outcomes[c.Name] = rules.Outcome{Progress: rules.Capped, Detail: "not cordoned: " + r.capped}
		default:
			outcomes[c.Name] = rules.Outcome{Progress: rules.Pending, Detail: fmt.Sprintf("not cordoned yet: %v", err)}
		}
	}
	return outcomes
}

func (r *round) evictionDetail(c rules.Status, err error) string {
	switch {
	case c.State == rules.Unknown:
		return "; that stays while the condition is unknown"
	case c.State == rules.Passing || !c.Unmet && !c.TimedOut:
		return "; that stays until the condition has passed for pass_after"
	case c.Action != rules.Evict:
		return ""
	case c.TimedOut:
		return "; nothing is evicted, since whorl only could not tell"
	case err != nil:
		return fmt.Sprintf("; cannot evict: %v", err)
	case !slices.Contains(r.eviction.keys, c.Taint):
		return "; its work is evicted at " + evictionTime(c, r.closedAt).UTC().Format(time.RFC3339)
	case r.held:
		return "; its work is evicted once the rollout's steps are over"
	case r.blocked != "":
		return "; " + r.blocked.Error()
	case r.evicted:
		return "; its work has been evicted"
	}
	return "; its work is being evicted"
}
