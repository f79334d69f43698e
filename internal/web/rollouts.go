package web

import (
	"cmp"
	"context"
	"net/url"
	"slices"

	"github.com/whorl-agent/whorl/api"
)

const maxRolloutNodes = 50

type rolloutsView struct {
	Rollouts []rollout `json:"rollouts"`
	Error    string    `json:"error,omitempty"`
}

// rollout has only the first nodes: the failing, the running, the canaries, and then the rest.
type rollout struct {
	api.RolloutStatus
	Total        int                      `json:"total"`
	Counts       map[api.RolloutState]int `json:"counts"`
	History      []api.RolloutRevision    `json:"history"`
	HistoryError string                   `json:"history_error,omitempty"`
	Commands     []command                `json:"commands"`
}

func (s *server) rolloutsOf(ctx context.Context, _ *snapshot, _ url.Values) rolloutsView {
	view := rolloutsView{Rollouts: []rollout{}}
	if s.Agent == nil {
		return view
	}
	statuses, err := s.Agent.Rollouts(ctx)
	if err != nil {
		view.Error = err.Error()
	}
	for _, status := range statuses {
		r := rollout{RolloutStatus: status, Total: len(status.Nodes), Counts: map[api.RolloutState]int{}, Commands: rolloutCommands(status)}
		for _, n := range r.Nodes {
			r.Counts[n.State]++
		}
		slices.SortFunc(r.Nodes, func(a, b api.RolloutNode) int {
			return cmp.Or(cmp.Compare(rolloutRank(a), rolloutRank(b)), compareNatural(a.Name, b.Name))
		})
		r.Nodes = first(r.Nodes, maxRolloutNodes)
		if r.History, err = s.Agent.RolloutHistory(ctx, status.Package); err != nil {
			r.HistoryError = err.Error()
		}
		view.Rollouts = append(view.Rollouts, r)
	}
	return view
}

func rolloutRank(n api.RolloutNode) int {
	return slices.Index([]bool{n.State == api.RolloutErroring, n.State == api.RolloutInProgress, n.Canary, n.State == api.RolloutWaiting, true}, true)
}
