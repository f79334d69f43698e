package api

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// Conditions is how the agent judges its machine, and what the schedulers make of that.
type Conditions struct {
	Conditions []Condition `json:"conditions"`
	Rules      []Rule      `json:"rules"`
	// Schedulers has each publisher that acts on conditions and has read its node.
	Schedulers map[string]SchedulerNode `json:"schedulers"`
}

// Condition is one condition block.
type Condition struct {
	Name string `json:"name"`
	// State is passing, failing or unknown. It is empty where When is not true.
	State  string    `json:"state"`
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	// Causes are the keys of the facts in the part that is false, or could not be told.
	Causes []string `json:"causes,omitempty"`
	// BadExpression is set while Reason is the error of an expression, its own or a rule's.
	BadExpression bool `json:"bad_expression,omitempty"`
	// NextState comes at NextAt, if no fact changes.
	NextState string    `json:"next_state,omitempty"`
	NextAt    time.Time `json:"next_at,omitzero"`

	// Action is report, cordon or evict, and Progress the fact condition.<name>.action.
	Action   string `json:"action"`
	Progress string `json:"progress,omitempty"`
	// Outcomes say, by publisher, what whorl did or why it held back.
	Outcomes      map[string]string `json:"outcomes,omitempty"`
	SilencedUntil time.Time         `json:"silenced_until,omitzero"`

	When    string `json:"when,omitempty"`
	Require string `json:"require"`
	// Inputs are the keys and globs that it reads.
	Inputs []string `json:"inputs"`
	// File is where Require is written, with its line.
	File string `json:"file"`
}

// Rule is what gives the fact rule.<name>.
type Rule struct {
	Name       string   `json:"name"`
	Expression string   `json:"expression"`
	Inputs     []string `json:"inputs"`
	File       string   `json:"file"`
}

// SchedulerNode is what keeps work off the node in one scheduler.
type SchedulerNode struct {
	// Cordoned are the conditions that whorl has cordoned it for.
	Cordoned []string `json:"cordoned,omitempty"`
	// Starting is set while the startup taint is there.
	Starting bool `json:"starting,omitempty"`
	// Others describe other people's taints and cordons.
	Others []string `json:"others,omitempty"`
}

// Conditions returns the rules and conditions.
func (c *Client) Conditions(ctx context.Context) (Conditions, error) {
	return call[Conditions](ctx, c, http.MethodGet, "/v1/conditions")
}

// Silence undoes and suspends a condition's action for a time. Zero ends the silence.
func (c *Client) Silence(ctx context.Context, name string, duration time.Duration) (Condition, error) {
	return call[Condition](ctx, c, http.MethodPost, "/v1/conditions/"+url.PathEscape(name)+"/silence?"+url.Values{"for": {duration.String()}}.Encode())
}

// Cleared describes the faults that were forgotten.
type Cleared struct {
	Cleared []string `json:"cleared"`
}

// Clear forgets the faults that were read from the kernel log, of the facts with these
// prefixes or of all. It returns once the facts show that.
func (c *Client) Clear(ctx context.Context, prefixes ...string) (Cleared, error) {
	return call[Cleared](ctx, c, http.MethodPost, "/v1/clear?"+url.Values{"prefix": prefixes}.Encode())
}
