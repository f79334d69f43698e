package agent

import "github.com/whorl-agent/whorl/internal/rules"

// conditionController gives the schedulers the conditions. No config declares one yet.
type conditionController struct{}

func (conditionController) Conditions() ([]rules.Status, <-chan struct{}) { return nil, nil }
func (conditionController) SetOutcomes(string, map[string]rules.Outcome)  {}
func (conditionController) SawClear(string, string)                       {}
func (conditionController) RunsRollout() bool                             { return false }
