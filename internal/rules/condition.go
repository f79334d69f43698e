package rules

import (
	"cmp"
	"strings"
	"time"
)

// verdict is what a condition's expressions say of one snapshot.
type verdict struct {
	applies bool
	met     bool
	// doubt is why it is neither met nor unmet. Only that of require can become a failure.
	doubt     doubt
	inRequire bool

	reason string
	keys   []string // of the facts in the parts that are false or in doubt
	err    error
}

func (d *definition) verdict(v *view) verdict {
	if d.when != nil {
		when := d.when.over(v).truth(d.when.root)
		if when.doubt.exists() {
			return verdict{applies: true, doubt: when.doubt, reason: oneLine("could not tell whether it applies: " + when.doubt.cause), keys: d.when.doubted(v), err: when.err}
		}
		if !when.is(true) {
			return verdict{}
		}
	}
	require := d.require.over(v).truth(d.require.root)
	switch {
	case require.is(true):
		return verdict{applies: true, met: true}
	case require.doubt.exists():
		return verdict{applies: true, doubt: require.doubt, inRequire: true, reason: oneLine("could not tell: " + require.doubt.cause), keys: d.require.doubted(v), err: require.err}
	}
	parts, keys := d.require.over(v).unmet(d.require.root)
	unmet := verdict{applies: true, reason: cmp.Or(strings.Join(parts, "; "), d.require.String()+" does not hold"), keys: keys}
	if d.message != nil {
		message := d.message.over(v).eval(d.message.root)
		text, _ := message.text()
		unmet.reason, unmet.err = cmp.Or(strings.TrimSpace(text), unmet.reason), message.err
	}
	unmet.reason = oneLine(unmet.reason)
	return unmet
}

// doubted returns the keys that it names and whorl could not tell.
func (e *Expression) doubted(v *view) (keys []string) {
	for _, key := range e.keys {
		if v.read(key).doubt.exists() {
			keys = append(keys, key)
		}
	}
	return keys
}

// failure is a condition's last one, until it has passed again. It outlasts a restart, so
// that a restart neither renews fail_after nor cuts pass_after short.
type failure struct {
	Since    time.Time `json:"since"`
	Reason   string    `json:"reason"`
	TimedOut bool      `json:"timed_out,omitempty"`
}

// timeline turns a condition's verdicts into its state.
type timeline struct {
	Status
	failure *failure
	keys    []string
	// badExpression is that of the last verdict's doubt.
	badExpression bool

	metSince, unmetSince, doubtSince time.Time
}

// advance takes the verdict that holds now. It returns when the same one would next change
// something, or zero.
func (t *timeline) advance(o options, v verdict, now time.Time) (next time.Time) {
	// lasted reports whether something has held for long enough, and otherwise asks to come back.
	lasted := func(since *time.Time, needed time.Duration) bool {
		if since.IsZero() {
			*since = now
		}
		if due := since.Add(needed); now.Before(due) {
			next = due
		}
		return next.IsZero()
	}
	state, reason := cmp.Or(t.State, Unknown), v.reason
	switch {
	case v.doubt.waiting && t.State != "" && !t.Unread:
		return next // a reload is reading the source again, and what it said before stands until then
	case v.doubt.exists():
		state, t.metSince = Unknown, time.Time{}
		if !v.inRequire || v.doubt.waiting || o.failUnknownAfter == 0 {
			t.doubtSince = time.Time{}
		} else if lasted(&t.doubtSince, o.failUnknownAfter) {
			state, reason = Failing, strings.Replace(reason, "could not tell", "could not tell for "+o.failUnknownAfter.String(), 1)
			t.fail(now, reason, true)
		}
	case v.met:
		t.unmetSince, t.doubtSince = time.Time{}, time.Time{}
		if steady := lasted(&t.metSince, o.passAfter); steady || t.failure == nil {
			state, t.failure, t.Steady = Passing, nil, t.Steady || steady
		} else {
			state, reason = Failing, t.failure.Reason
		}
	default:
		t.metSince, t.doubtSince = time.Time{}, time.Time{}
		if t.failure != nil || lasted(&t.unmetSince, o.failAfter) {
			state = Failing
			t.fail(now, reason, false)
		} else if state == Unknown {
			reason = "not for fail_after yet: " + reason
		}
	}

	if t.badExpression = v.doubt.badExpression; !v.met {
		t.keys = v.keys
	}
	switch {
	case state == Failing:
		t.Since = t.failure.Since
	case state != t.State:
		t.Since = now
	}
	if t.State, t.Reason = state, reason; state == Passing {
		t.Reason = ""
	}
	t.Steady = t.Steady && state == Passing
	t.Unread, t.Unmet, t.TimedOut = v.doubt.waiting, !v.met && !v.doubt.exists(), state == Failing && t.failure.TimedOut
	return next
}

// fail starts evict_after again when a doubt turns out to be a real failure.
func (t *timeline) fail(now time.Time, reason string, timedOut bool) {
	if t.failure != nil && (timedOut || !t.failure.TimedOut) {
		now = t.failure.Since
	}
	t.failure = &failure{now, reason, timedOut}
}
