package nomad

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/internal/cordon"
)

// Keys of the node's metadata. None is under "whorl.", where only facts are.
const (
	// claimKey differs from node to node, so it is kept out of the node class.
	claimKey   = "unique.whorl_cordon"
	memberKey  = "whorl_cordon_group"
	silenceKey = "whorl_silence"
	clearKey   = "whorl_clear"

	// drainKey is in the Meta of whorl's drains. Its value is the claim's index.
	drainKey = "whorl"
)

// claim is what whorl writes into Nomad before it acts, since Nomad does not record who
// made a node ineligible. It is stored as JSON, and may only gain fields.
type claim struct {
	cordon.Record
	// Index and LastDrain are the node's when whorl last found it eligible and closed it.
	// They tell what has been done to the node since.
	Index     uint64    `json:"index,omitzero"`
	LastDrain time.Time `json:"last_drain,omitzero"`
}

// parseClaim takes a text that whorl cannot have written for no claim, which opens nothing.
func parseClaim(text string) (c claim) {
	if json.Unmarshal([]byte(text), &c) != nil {
		return claim{}
	}
	return c
}

// String is empty for an empty claim.
func (c claim) String() string {
	if len(c.Cordons) == 0 {
		if c = (claim{Record: c.Record}); c.Group == "" {
			return ""
		}
	}
	text, _ := json.Marshal(c) // a time that was read from JSON can be written
	return string(text)
}

func (c claim) drainMark() string { return strconv.FormatUint(c.Index, 10) }

// ownsLastDrain is false for a drain that whorl made under an earlier claim.
func (c claim) ownsLastDrain(node *nomadapi.Node) bool {
	return node.LastDrain != nil && node.LastDrain.Meta[drainKey] == c.drainMark()
}

func lastDrainTime(node *nomadapi.Node) time.Time {
	if node.LastDrain == nil {
		return time.Time{}
	}
	return node.LastDrain.UpdatedAt
}

// owns reports whether whorl closed a node, and nobody else has left a trace of closing it too.
func (c claim) owns(node *nomadapi.Node) bool {
	if isEligible(node) || len(c.Cordons) == 0 || node.CreateIndex > c.Index {
		return false
	}
	ownDrain := c.ownsLastDrain(node)
	if !ownDrain && (node.DrainStrategy != nil || !lastDrainTime(node).Equal(c.LastDrain)) {
		return false
	}
	// Nomad keeps only the last ten events, so they can only add to the evidence above.
	closings := 0
	for _, event := range node.Events {
		switch {
		case event == nil || event.CreateIndex <= c.Index:
		case event.Message == "Node marked as ineligible for scheduling":
			closings++
		case event.Message == "Node marked as eligible for scheduling",
			event.Message == "Node drain strategy updated",                                      // with no Meta of its own, it keeps whorl's
			strings.HasPrefix(event.Message, "Node marked as ineligible for scheduling due to"), // by Nomad itself
			event.Subsystem == nomadapi.NodeEventSubsystemDrain && !ownDrain:
			return false
		}
	}
	return closings <= 1
}

// describeForeign says how someone else has closed a node.
func describeForeign(node *nomadapi.Node) string {
	text, undo := "someone else has made the node ineligible", "nomad node eligibility -enable"
	if node.DrainStrategy != nil {
		text, undo = "someone else is draining the node", "nomad node drain -disable"
	}
	if drain := node.LastDrain; drain != nil && drain.Meta[drainKey] == "" && drain.Meta["message"] != "" {
		text += fmt.Sprintf(" (the drain of %s says %.200q)", drain.StartedAt.UTC().Format(time.RFC3339), drain.Meta["message"])
	}
	return fmt.Sprintf(`%s; "%s %s" opens it`, text, undo, node.ID)
}
