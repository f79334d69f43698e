package agent

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/internal/httpapi"
	"github.com/whorl-agent/whorl/internal/rules"
)

// clearWait bounds the wait for a source to show that its faults were cleared.
const clearWait = 3 * time.Second

// conditionController stands between the judge, the schedulers and the API.
type conditionController struct {
	*rules.Judge
	others *controllers
}

func openConditions(c *controllers, _ *config.Config) (controller, error) {
	c.conditions = conditionController{c.judge, c}
	return c.conditions, nil
}

// The judge gets its config with the plan, and its saver outlasts the controllers.
func (conditionController) configure(*config.Config) {}
func (conditionController) close()                   {}

func (c conditionController) saveAgain() error             { return c.others.judgeSaver.SaveAgain() }
func (c conditionController) routes() func(*http.ServeMux) { return httpapi.ConditionRoutes(c) }

func (c conditionController) SetOutcomes(scheduler string, outcomes map[string]rules.Outcome) {
	if c.Judge.SetOutcomes(scheduler, outcomes) {
		c.others.rejudge(scheduler)
	}
}

func (c conditionController) SawClear(scheduler, value string) {
	if !c.IsNewClear(scheduler, value) {
		return
	}
	if _, err := c.clear(nil); err != nil {
		c.others.log.Warn("cannot clear faults", "asked_by", scheduler, "error", err)
	}
}

func (c conditionController) RunsRollout() bool {
	for key, value := range c.others.store.Node().Attributes {
		if strings.HasPrefix(key, "package.") && strings.HasSuffix(key, ".state") && value == "in_progress" {
			return true
		}
	}
	return c.others.rollouts.RunsStep()
}

func (c conditionController) Describe() api.Conditions {
	all := api.Conditions{Schedulers: map[string]api.SchedulerNode{}}
	all.Conditions, all.Rules = c.Judge.Describe()
	for name, status := range c.others.publishers.Schedulers() {
		if node := status.Node; node != nil {
			cordoned := slices.Concat(slices.Collect(maps.Values(node.Cordons))...)
			all.Schedulers[name] = api.SchedulerNode{Cordoned: slices.Compact(slices.Sorted(slices.Values(cordoned))), Starting: node.Starting, Others: node.Others}
		}
	}
	return all
}

func (c conditionController) Silence(name string, until time.Time) error {
	err := c.others.judgeSaver.Silence(name, until)
	if err == nil && until.After(time.Now()) {
		c.others.log.Warn("a silence was set", "condition", name, "until", until.Format(time.RFC3339))
	} else if err == nil {
		c.others.log.Info("a silence was ended", "condition", name)
	}
	c.others.rejudge("silence")
	return err
}

// Clear also waits a little for the facts, so that a script's next command sees them.
func (c conditionController) Clear(ctx context.Context, prefixes []string) ([]string, error) {
	index := c.others.store.Node().Index
	cleared, err := c.clear(prefixes)
	if len(cleared) > 0 {
		ctx, cancel := context.WithTimeout(ctx, clearWait)
		defer cancel()
		c.others.store.Wait(ctx, index)
	}
	return cleared, err
}

func (c conditionController) clear(prefixes []string) ([]string, error) {
	cleared, err := c.others.machine.clear(prefixes, func(source string) { c.others.refresh(source, "clear") })
	for _, fault := range cleared {
		c.others.log.Warn("cleared a fault", "fault", fault)
	}
	return cleared, err
}
