package rule

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/whorl-agent/whorl/internal/nfd"
)

// backreferences is the feature that has the labels and vars of earlier rules.
const backreferences = "rule.matched"

// Run runs the objects in name order, over the worker's labels, as NFD's master does. It
// changes none of its arguments. Each sentence of dropped names a rule or a value that was left
// out, and why. The only errors are the end of ctx and a run of over 30 s, which give no outputs.
func Run(ctx context.Context, objects []Object, features nfd.Features, labels map[string]string) (outputs nfd.Outputs, dropped []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()

	r, all := newRunner(features), newCandidates(labels)
	byName := func(a, b Object) int { return cmp.Compare(a.Name, b.Name) }
	for _, object := range slices.SortedStableFunc(slices.Values(objects), byName) {
		if err := r.run(ctx, object.rules, all.add); err != nil {
			return nfd.Outputs{}, nil, fmt.Errorf("the rules did not finish, and stopped in NodeFeatureRule %s: %w", quote(object.Name), err)
		}
	}
	outputs = all.outputs(r.features, &r.dropped)
	return outputs, r.dropped.list(), nil
}

// RunCustom runs the worker's rules in order, and returns their valid labels with no prefix
// added. If ctx ends first the labels are nil, which callers must not take for none.
func RunCustom(ctx context.Context, rules []Rule, features nfd.Features) (labels map[string]string, dropped []string) {
	r, all := newRunner(features), map[string]candidate{}
	err := r.run(ctx, rules, func(origin string, out result) {
		for name, value := range out.labels {
			all[name] = candidate{origin: origin, value: value}
		}
	})
	if err != nil {
		return nil, []string{"the custom rules did not finish: " + err.Error()}
	}
	labels = keepValid("label", all, &r.dropped, func(name string, c candidate) (string, error) {
		return c.value, checkLabel(withPrefix(name), c.value)
	})
	return labels, r.dropped.list()
}

// A runner has what passes from one rule to the next.
type runner struct {
	features nfd.Features
	matched  map[string]string
	output   int
	dropped  messages
}

func newRunner(features nfd.Features) *runner {
	attributes := map[string]nfd.Attributes{}
	maps.Copy(attributes, features.Attributes)
	features.Attributes = attributes
	matched := map[string]string{}
	maps.Copy(matched, attributes[backreferences].Elements)
	return &runner{features: features, matched: matched}
}

// run runs one object's rules, and fails only if ctx ends.
func (r *runner) run(ctx context.Context, rules []Rule, give func(origin string, out result)) error {
	work, output := maxObjectWork, 0
	for i := range rules {
		allowed := min(max(work, minRuleWork), maxRuleWork)
		b := &budget{ctx, allowed}
		out, err := rules[i].run(b, r.features)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		work -= allowed - b.left

		size := out.size()
		if output+size > maxObjectOutput {
			err = errObjectOutput
		} else if r.output+size > maxRunOutput {
			err = errRunOutput
		}
		if err != nil {
			r.dropped.addf("%s is dropped: %v", rules[i].origin, err)
			continue
		}
		output += size
		r.output += size
		give(rules[i].origin, out)

		// As in NFD, the feature exists once a rule has run without an error, matching or not.
		maps.Copy(r.matched, out.labels)
		maps.Copy(r.matched, out.vars)
		r.features.Attributes[backreferences] = nfd.Attributes{Elements: r.matched}
	}
	return nil
}
