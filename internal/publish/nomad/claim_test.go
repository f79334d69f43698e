package nomad

import (
	"testing"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/internal/cordon"
)

func TestWhoClosedTheNode(t *testing.T) {
	const (
		closed   = "Node marked as ineligible for scheduling"
		opened   = "Node marked as eligible for scheduling"
		drained  = "Node drain strategy set"
		replaced = "Node drain strategy updated"
		rejected = closed + " due to multiple plan rejections, refer to the manual"
	)
	then := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	c := parseClaim(claim{Record: cordon.Record{Cordons: map[string][]string{"": {"A"}}}, Index: 50, LastDrain: then}.String())
	drain := func(after time.Duration, mark string) *nomadapi.DrainMetadata {
		return &nomadapi.DrainMetadata{UpdatedAt: then.Add(after), Meta: map[string]string{drainKey: mark}}
	}
	for name, test := range map[string]struct {
		created   uint64
		lastDrain *nomadapi.DrainMetadata
		events    []string // since the claim
		want      bool
	}{
		"an operator's drain from before":   {1, drain(0, ""), []string{closed}, true},
		"whorl's drain":                     {1, drain(time.Hour, "50"), []string{closed, drained}, true},
		"whorl's drain, with no events":     {1, drain(time.Hour, "50"), nil, true},
		"an operator's drain":               {1, drain(time.Hour, ""), nil, false},
		"one in the second of the last":     {1, drain(0, ""), []string{closed, drained}, false},
		"one that replaced whorl's":         {1, drain(time.Hour, "50"), []string{closed, drained, replaced}, false},
		"opened and closed again":           {1, drain(0, ""), []string{opened, closed}, false},
		"undrained and closed again":        {1, drain(time.Hour, "50"), []string{closed, drained, closed}, false},
		"closed by Nomad too":               {1, drain(0, ""), []string{closed, rejected}, false},
		"closed by Nomad, ten events later": {1, drain(0, ""), []string{rejected}, false},
		"purged, registered and closed":     {60, drain(0, ""), []string{closed}, false},
		"a drain marked for another claim":  {1, drain(time.Hour, "7"), nil, false},
	} {
		node := &nomadapi.Node{
			SchedulingEligibility: nomadapi.NodeSchedulingIneligible, CreateIndex: test.created, LastDrain: test.lastDrain,
			Events: []*nomadapi.NodeEvent{{Message: opened, CreateIndex: 50}},
		}
		for _, message := range test.events {
			event := &nomadapi.NodeEvent{Message: message, CreateIndex: 70}
			if message == drained || message == replaced {
				event.Subsystem = nomadapi.NodeEventSubsystemDrain
			}
			node.Events = append(node.Events, event)
		}
		if got := c.owns(node); got != test.want {
			t.Errorf("%s: owns is %v", name, got)
		}
		for _, text := range []string{"", "junk", `{"group":"default/default"}`} {
			if parseClaim(text).owns(node) {
				t.Errorf("%s: the claim %q owns the node", name, text)
			}
		}
	}
}
