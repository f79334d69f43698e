package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/whorl-agent/whorl/client"
)

// give puts a fact into the snapshot, unless a fingerprinter has the key.
func (v *view) give(shown *client.Status, key string, r reading) {
	if _, taken := v.node.Attributes[key]; taken {
		shown.Warnings = append(shown.Warnings, fmt.Sprintf("fact %q is left out, because a fingerprinter has it too", key))
		return
	}
	if r.present {
		v.node.Attributes[key] = r.value
	}
	if r.doubt.exists() {
		v.derived[key], shown.Unknown = r.doubt, append(shown.Unknown, key)
	}
	if r.doubt.unread {
		shown.UnreadKeys = append(shown.UnreadKeys, key)
	}
}

func (j *Judge) giveCondition(v *view, shown *client.Status, d *definition, t *timeline) {
	var waiting doubt
	if t.Unread {
		waiting = doubt{cause: d.String() + " has not been judged yet", unread: true, waiting: true}
	}
	progress := j.progress(t.Status)
	v.give(shown, d.key("state"), reading{string(t.State), true, waiting})
	v.give(shown, d.key("reason"), reading{t.Reason, t.Reason != "", waiting})
	v.give(shown, d.key("action"), reading{string(progress), progress != "", waiting})
}

func countFailing(statuses []Status) reading {
	var count reading
	failing := 0
	for _, c := range statuses {
		if c.State == Failing {
			failing++
		} else if c.Unread {
			count.doubt = doubt{cause: "condition." + c.Name + " has not been judged yet", unread: true, waiting: true}
		}
	}
	count.value, count.present = strconv.Itoa(failing), true
	return count
}

// progress is the worst that any scheduler has made of a condition's action, or "" if none is due.
func (j *Judge) progress(c Status) (worst Progress) {
	due := c.State == Failing && c.Action != Report
	if due && c.Silenced {
		return Silenced
	}
	order := []Progress{"", Applied, Silenced, Capped, Pending}
	for _, scheduler := range j.set.schedulers {
		progress := cmp.Or(j.outcomes[scheduler][c.Name].Progress, Pending)
		if (due || progress == Applied) && slices.Index(order, progress) > slices.Index(order, worst) {
			worst = progress
		}
	}
	return worst
}

// show lists rules or conditions among the fingerprinters, if there are any.
func show(node *client.Node, name string, status client.Status) {
	if status.State == "" {
		return
	}
	if status.Warnings = append([]string{}, status.Warnings...); len(status.Warnings) > 0 {
		status.State = client.StateDegraded
	}
	node.Fingerprinters[name] = status
}
