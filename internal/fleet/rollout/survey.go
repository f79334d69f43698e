package rollout

import (
	"context"
	"maps"
	"slices"

	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// member is all that a command keeps of a live node's record.
type member struct {
	allows, selected bool
	canary           bool // a canary's selector matches it
	old              bool // its agent knows only format 1
}

func newMember(record fleet.Record, spec Spec) member {
	canary, facts := spec.guards().Canary, record.Selectable()
	return member{
		allows: record.AllowRollouts, selected: matches(spec.Selector, facts),
		canary: canary != nil && canary.Count == 0 && matches(canary.Selector, facts), old: record.RolloutFormat < int(guardedFormat),
	}
}

func (m member) tooOld(r Rollout) bool   { return m.old && r.guarded() }
func (m member) eligible(r Rollout) bool { return m.allows && m.selected && !m.tooOld(r) }

// survey is the fleet as one spec sees it. It holds no facts and no output.
type survey struct {
	members map[string]member
	records map[string]Progress
}

func readSurvey(ctx context.Context, store kv.Store, spec Spec) (survey, error) {
	s := survey{map[string]member{}, map[string]Progress{}}
	err := fleet.Each(ctx, store, func(record fleet.Record) bool {
		s.members[record.Name] = newMember(record, spec)
		return true
	})
	if err != nil {
		return s, err
	}
	_, err = eachProgress(ctx, store, spec.Name, plainFormat, func(node string, p Progress) bool {
		p.Failure.Output = ""
		s.records[node] = p
		return true
	})
	return s, err
}

// isOld goes by its last record for a node that is away.
func (s survey) isOld(node string) bool {
	if m, live := s.members[node]; live {
		return m.old
	}
	return s.records[node].Machine == ""
}

// participants names the nodes that have a record or are about to make one, in order.
func (s survey) participants(r Rollout) []string {
	names := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(s.members)), maps.Keys(s.records)))))
	return slices.DeleteFunc(names, func(name string) bool {
		p, recorded := s.records[name]
		switch m, live := s.members[name]; {
		case r.guarded() && s.isOld(name):
			return true
		case r.Deleting || !live:
			return !recorded
		default:
			return !p.Started && !m.eligible(r)
		}
	})
}

// live counts the participants that are in the fleet now. A percentage is of these.
func (s survey) live(r Rollout) int {
	return len(slices.DeleteFunc(s.participants(r), func(name string) bool { _, live := s.members[name]; return !live }))
}

// tooOld names the nodes that would take part if their agents knew the rollout's format.
func (s survey) tooOld(r Rollout) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.members)), func(name string) bool {
		m := s.members[name]
		return !m.tooOld(r) || !m.allows || !m.selected && !s.records[name].Started
	})
}

func (s survey) tally(r Rollout) *tally {
	t := newTally(r)
	for _, name := range s.participants(r) {
		t.add(s.records[name])
	}
	return t
}
