package nomad

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/internal/cordon"
)

// scheduler closes the node by making it ineligible. Nomad has no check-and-set for that,
// so each write follows a read closely.
type scheduler struct {
	nomad

	// What the last Read saw, and the writes since.
	node   *nomadapi.Node
	claim  claim
	member string
	owned  bool // the node is closed, and by whorl alone
}

// unmarkedError is a failure to read a node that has nothing of whorl's. It counts as no
// node, so that withdrawing facts needs only the local client.
type unmarkedError struct{ error }

func (e unmarkedError) Unwrap() []error { return []error{e.error, cordon.ErrNoNode} }

func (s *scheduler) Read(ctx context.Context) (cordon.Node, error) {
	meta, err := s.readMeta(ctx)
	if err != nil {
		return cordon.Node{}, err
	}
	dynamic := func(key string) string {
		if value := meta.Dynamic[key]; value != nil {
			return *value
		}
		return ""
	}
	s.claim, s.member = parseClaim(dynamic(claimKey)), dynamic(memberKey)
	if s.node, err = s.ownNode(ctx, 0); err != nil {
		if s.claim.String() == "" && s.member == "" {
			err = unmarkedError{err}
		}
		return cordon.Node{}, err
	}
	s.owned = s.claim.owns(s.node)

	node := cordon.Node{
		ID: s.node.ID, Marks: cordon.Marks{Record: s.claim.Record, Member: s.member},
		Draining: s.owned && s.node.DrainStrategy != nil,
		Silenced: cordon.ParseSilenced(meta.Meta[silenceKey]), Clear: meta.Meta[clearKey],
	}
	if isEligible(s.node) {
		node.Lifted = slices.Sorted(maps.Keys(s.claim.Cordons))
	} else if node.Foreign = !s.owned; node.Foreign {
		node.Others = append(node.Others, describeForeign(s.node))
	}
	if s.node.Status != nomadapi.NodeStatusReady {
		node.Others = append(node.Others, fmt.Sprintf("Nomad has the node as %.20q; see the client's log", s.node.Status))
	}
	return node, nil
}

func (s *scheduler) Write(ctx context.Context, want cordon.Marks) error {
	next := s.claim
	next.Record = want.Record
	switch closed := len(want.Cordons) > 0; {
	case closed && isEligible(s.node):
		next.Index, next.LastDrain = s.node.ModifyIndex, lastDrainTime(s.node)
		if err := s.store(ctx, next, want.Member); err != nil {
			return err
		}
		return s.makeIneligible(ctx)
	case closed && !s.owned:
		return closedByOthers()
	case !closed && s.owned:
		if err := s.makeEligible(ctx); err != nil {
			return err
		}
	}
	return s.store(ctx, next, want.Member)
}

func closedByOthers() error {
	return fmt.Errorf("cannot claim the node, which is ineligible already: %w", cordon.ErrConflict)
}

// store writes only what differs, since each write makes the client register again.
func (s *scheduler) store(ctx context.Context, next claim, member string) error {
	changes := map[string]*string{}
	change := func(key, from, to string) {
		if from != to {
			if changes[key] = nil; to != "" {
				changes[key] = &to
			}
		}
	}
	change(claimKey, s.claim.String(), next.String())
	change(memberKey, s.member, member)
	if len(changes) > 0 {
		if err := s.writeMeta(ctx, changes); err != nil {
			return err
		}
	}
	s.claim, s.member = next, member
	return nil
}

func (s *scheduler) makeIneligible(ctx context.Context) error {
	// nomad/api drops this field, which is zero if there was nothing to do.
	var reply struct{ Index *uint64 }
	err := s.call(needNode(), func(client *nomadapi.Client) error {
		request := nomadapi.NodeUpdateEligibilityRequest{NodeID: s.node.ID, Eligibility: nomadapi.NodeSchedulingIneligible}
		_, err := client.Raw().Write("/v1/node/"+url.PathEscape(s.node.ID)+"/eligibility", request, &reply, writing(ctx))
		return err
	})
	if err != nil {
		return err
	}
	s.node.SchedulingEligibility = nomadapi.NodeSchedulingIneligible
	if s.owned = reply.Index == nil || *reply.Index > 0; s.owned {
		return nil
	}
	// Someone else has closed the node since it was read, so the claim is void.
	if err := s.store(ctx, claim{Record: cordon.Record{Group: s.claim.Group}}, s.member); err != nil {
		return err
	}
	return closedByOthers()
}

func (s *scheduler) makeEligible(ctx context.Context) error {
	err := s.call(needNode(), func(client *nomadapi.Client) (err error) {
		if s.node.DrainStrategy != nil {
			_, err = client.Nodes().UpdateDrain(s.node.ID, nil, true, writing(ctx))
		} else {
			// Unlike the request above, Nomad refuses this one if someone has just begun a drain.
			_, err = client.Nodes().ToggleEligibility(s.node.ID, true, writing(ctx))
		}
		return err
	})
	if err == nil {
		s.node.SchedulingEligibility, s.node.DrainStrategy, s.owned = nomadapi.NodeSchedulingEligible, nil, false
	}
	return err
}

func (s *scheduler) Evict(ctx context.Context, keys []string) (done bool, err error) {
	// A drain would replace one that someone else has begun since the last read.
	if _, err := s.Read(ctx); err != nil {
		return false, err
	}
	var options nomadapi.DrainOptions
	switch draining := s.node.DrainStrategy != nil; {
	case !s.owned:
		return false, fmt.Errorf("the cordon is no longer whorl's: %w", cordon.ErrConflict)
	case len(keys) == 0 && !draining, len(keys) > 0 && draining:
		return false, nil
	case len(keys) == 0:
	case s.claim.ownsLastDrain(s.node) && s.node.LastDrain.Status == nomadapi.DrainStatusComplete:
		return true, nil
	default:
		var names []string
		for _, key := range keys {
			names = append(names, s.claim.Cordons[key]...)
		}
		options.DrainSpec = &nomadapi.DrainSpec{Deadline: s.settings.DrainDeadline, IgnoreSystemJobs: true}
		options.Meta = map[string]string{drainKey: s.claim.drainMark(), "message": "whorl: failing: " + strings.Join(names, ", ")}
	}
	return false, s.call(needNode(), func(client *nomadapi.Client) error {
		_, err := client.Nodes().UpdateDrainOpts(s.node.ID, &options, writing(ctx))
		return err
	})
}

// Watch sees a change of metadata once the client has passed it on, within about 10 s.
func (s *scheduler) Watch(ctx context.Context, changed func()) {
	s.follow(ctx, func(_ *nomadapi.Node, err error) {
		if err == nil {
			changed()
		}
	})
}

func (*scheduler) Close() {}
