package api

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// RolloutState is how a node is doing at its stage.
type RolloutState string

// The states of a node in a rollout.
const (
	RolloutWaiting    RolloutState = "waiting"
	RolloutInProgress RolloutState = "in_progress"
	RolloutErroring   RolloutState = "erroring"
	RolloutComplete   RolloutState = "complete"
)

// RolloutAction is something to do to a rollout.
type RolloutAction string

// The actions.
const (
	RolloutPause  RolloutAction = "pause"
	RolloutResume RolloutAction = "resume"
	RolloutRetry  RolloutAction = "retry"
	RolloutDelete RolloutAction = "delete"
	// RolloutPromote lets the other nodes begin once a manual canary is complete.
	RolloutPromote RolloutAction = "promote"
	// RolloutUndo returns the nodes that had begun to the revision before.
	RolloutUndo RolloutAction = "undo"
)

// CanaryState is how far a revision's canary has come.
type CanaryState string

// The states of a canary.
const (
	CanaryRunning         CanaryState = "running"
	CanaryAwaitsPromotion CanaryState = "awaiting_promotion"
	CanaryPassed          CanaryState = "passed"
)

// RolloutRequest applies a package file.
type RolloutRequest struct {
	// File names the content in errors.
	File    string `json:"file"`
	Content string `json:"content"`
	DryRun  bool   `json:"dry_run"`
	// Force allows a lower version.
	Force bool `json:"force"`
}

// RolloutPlan is what applying a package does.
type RolloutPlan struct {
	Package string `json:"package"`
	Version string `json:"version"`
	// Change is "install", "upgrade", "config", "settings" or "unchanged".
	Change   string        `json:"change"`
	Budget   int           `json:"budget"`
	Nodes    []PlannedNode `json:"nodes"`
	Warnings []string      `json:"warnings,omitempty"`
}

// PlannedNode has the steps that a node will run, or why it takes no part.
type PlannedNode struct {
	Name    string   `json:"name"`
	Steps   []string `json:"steps"`
	Skipped string   `json:"skipped,omitempty"`
	// Canary is set if a canary's selector matches it.
	Canary bool `json:"canary,omitempty"`
}

// RolloutStatus is how far a package has come.
type RolloutStatus struct {
	Package       string        `json:"package"`
	Version       string        `json:"version"`
	Revision      int           `json:"revision"`
	Budget        int           `json:"budget"`
	Paused        bool          `json:"paused"`
	Deleting      bool          `json:"deleting"`
	ConfigPending bool          `json:"config_pending"`
	Done          bool          `json:"done"`
	WaitingFor    []string      `json:"waiting_for"`
	Nodes         []RolloutNode `json:"nodes"`

	// Canary is empty for a revision that has none.
	Canary CanaryState `json:"canary,omitempty"`
	// Undoes is the revision that this one takes back.
	Undoes int `json:"undoes,omitempty"`
	// TooOld are the nodes whose whorl cannot run the package.
	TooOld []string `json:"too_old,omitempty"`
}

// RolloutNode is a node that takes part.
type RolloutNode struct {
	Name     string       `json:"name"`
	Version  string       `json:"version"`
	Stage    string       `json:"stage"`
	State    RolloutState `json:"state"`
	Running  string       `json:"running"` // the step in flight
	Live     bool         `json:"live"`
	HasPlace bool         `json:"has_place"`
	Revision int          `json:"revision"`
	Canary   bool         `json:"canary,omitempty"`

	FailedStep string `json:"failed_step,omitempty"`
	Failures   int    `json:"failures,omitempty"` // in a row
	Error      string `json:"error,omitempty"`
}

// RolloutRevision is one entry of a package's history.
type RolloutRevision struct {
	Revision int    `json:"revision"`
	Version  string `json:"version"`
	// Time and Change are unset for a revision that the first release made.
	Time   time.Time `json:"time,omitzero"`
	Change string    `json:"change"`
	// Outcome is "complete", "undone", "failed" or "replaced". The newest may also be
	// "in progress", "at its canary" or "failing".
	Outcome string `json:"outcome"`
	// Failures are the last on each node, for up to 50 nodes.
	Failures []RolloutFailure `json:"failures"`
}

// RolloutFailure is a step that failed on a node.
type RolloutFailure struct {
	Node  string `json:"node"`
	Step  string `json:"step"`
	Error string `json:"error"`
}

// StepOutput is the end of what a failed step printed.
type StepOutput struct {
	Node   string `json:"node"`
	Step   string `json:"step"`
	Error  string `json:"error"`
	Output string `json:"output"`
}

// ApplyRollout starts or changes a rollout.
func (c *Client) ApplyRollout(ctx context.Context, request RolloutRequest) (RolloutPlan, error) {
	return post[RolloutPlan](ctx, c, "/v1/rollouts", request)
}

// Rollouts returns every rollout, in name order.
func (c *Client) Rollouts(ctx context.Context) ([]RolloutStatus, error) {
	return call[[]RolloutStatus](ctx, c, http.MethodGet, "/v1/rollouts")
}

// Rollout returns one rollout. If there is none, the [Error] has status 404.
func (c *Client) Rollout(ctx context.Context, name string) (RolloutStatus, error) {
	return call[RolloutStatus](ctx, c, http.MethodGet, "/v1/rollouts/"+url.PathEscape(name))
}

// RolloutHistory returns a package's recent revisions, oldest first.
func (c *Client) RolloutHistory(ctx context.Context, name string) ([]RolloutRevision, error) {
	return call[[]RolloutRevision](ctx, c, http.MethodGet, "/v1/rollouts/"+url.PathEscape(name)+"/history")
}

// ChangeRollout returns once the action is recorded. The nodes follow.
func (c *Client) ChangeRollout(ctx context.Context, name string, action RolloutAction) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, "/v1/rollouts/"+url.PathEscape(name)+"/"+url.PathEscape(string(action)))
	return err
}

// RolloutOutput returns the steps that are failing. Output can hold secrets, so
// this needs the same rights as a change.
func (c *Client) RolloutOutput(ctx context.Context, name string) ([]StepOutput, error) {
	return call[[]StepOutput](ctx, c, http.MethodPost, "/v1/rollouts/"+url.PathEscape(name)+"/output")
}
