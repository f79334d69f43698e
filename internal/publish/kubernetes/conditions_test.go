package kubernetes

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/rules"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestWhichConditionsAreWritten(t *testing.T) {
	began := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	passing := rules.Status{Name: "A", State: rules.Passing, Steady: true}
	failing := rules.Status{Name: "A", State: rules.Failing, Reason: "no \xff GPU" + strings.Repeat("é", 2000)}
	unread := rules.Status{Name: "A", State: rules.Unknown, Unread: true}
	type list = []rules.Status
	for name, c := range map[string]struct {
		before, after list
		elapsed       time.Duration
		want          string // each patched type, its status and the age of its transition
		events        int
	}{
		"new and passing":          {nil, list{passing}, 0, "A True 0s;", 0},
		"new and failing":          {nil, list{failing}, 0, "A False 0s;", 1},
		"new and unread":           {nil, list{unread}, 0, "A Unknown 0s;", 0},
		"unchanged":                {list{failing}, list{failing}, 3 * time.Minute, "", 0},
		"due a heartbeat":          {list{passing}, list{passing}, 4 * time.Minute, "A True 4m0s;", 0},
		"another reason":           {list{failing}, list{{Name: "A", State: rules.Failing, Reason: "b"}}, time.Minute, "A False 1m0s;", 0},
		"repaired":                 {list{failing}, list{passing}, time.Minute, "A True 0s;", 1},
		"unread after a start":     {list{failing}, list{unread}, time.Hour, "", 0},
		"not steady after a start": {list{failing}, list{{Name: "A", State: rules.Passing}}, time.Minute, "", 0},
		"renamed":                  {list{passing}, list{{Name: "B", State: rules.Passing}}, 0, "B True 0s;A delete;", 0},
		"someone else's":           {nil, list{{Name: "KernelDeadlock", State: rules.Failing}}, 0, "taken [KernelDeadlock]", 0},
	} {
		stored, err := json.Marshal(compareConditions(nil, c.before, began).patch)
		testenv.Must(t, err)
		var held []nodeCondition
		testenv.Must(t, json.Unmarshal(stored, &held))
		now := began.Add(c.elapsed)
		changes := compareConditions(append(held, nodeCondition{Type: "KernelDeadlock", Status: "False", Reason: "KernelHasNoDeadlock"}), c.after, now)

		var got strings.Builder
		for _, patched := range changes.patch {
			fmt.Fprintf(&got, "%s %s;", patched.Type, cmp.Or(patched.Patch, fmt.Sprint(patched.Status, " ", now.Sub(patched.LastTransitionTime))))
		}
		if changes.taken != nil {
			fmt.Fprint(&got, "taken ", changes.taken)
		}
		if got.String() != c.want || len(changes.transitions) != c.events {
			t.Errorf("%s: got %q and %d events, want %q and %d", name, &got, len(changes.transitions), c.want, c.events)
		}
	}
}
