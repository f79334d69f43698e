package rules

import (
	"fmt"
	"maps"
	"slices"

	"github.com/whorl-agent/whorl/internal/catalog"
)

// maxFact bounds a rule's value, since one rule may double another's.
const maxFact = 4 << 10

// result is what a definition gave, and the inputs that it had.
type result struct {
	evaluated bool
	matchings []matching

	fact    reading // a rule's
	verdict verdict // a condition's
	warning string
}

// inputs follow each key that the set names, so that a snapshot reads it once.
type inputs struct {
	snapshot uint64
	all      []input
}

type input struct {
	reading  reading
	snapshot uint64 // in which it was last read
	changed  bool
}

func (in *inputs) changed(number int, key string, v *view) bool {
	one := &in.all[number]
	if one.snapshot != in.snapshot {
		now := v.read(key)
		*one = input{now, in.snapshot, now != one.reading}
	}
	return one.changed
}

// update evaluates a definition again if an input has changed.
func (r *result) update(d *definition, v *view, in *inputs) {
	if !r.evaluated {
		r.matchings = make([]matching, len(d.globs))
	}
	for i, key := range d.keys {
		if in.changed(d.keyNumbers[i], key, v) {
			r.evaluated = false
		}
	}
	for i, pattern := range d.globs {
		now := v.match(pattern)
		r.evaluated, r.matchings[i] = r.evaluated && now.equal(r.matchings[i]), now
	}
	if r.evaluated {
		return
	}
	var err error
	if d.isCondition() {
		r.verdict = d.verdict(v)
		err = r.verdict.err
	} else {
		r.fact, err = d.fact(v)
	}
	if r.evaluated, r.warning = true, v.slipIn(d); err != nil {
		r.warning = fmt.Sprintf("%s: %v", d, err)
	}
}

// fact evaluates a rule.
func (d *definition) fact(v *view) (reading, error) {
	result := d.value.over(v).eval(d.value.root)
	r := reading{doubt: result.doubt}
	if r.doubt.exists() && result.err == nil {
		remembering := d.value.over(v)
		remembering.remembered = true
		result = remembering.eval(d.value.root)
	}
	if r.value, r.present = result.text(); result.has && (!r.present || len(r.value) > maxFact) {
		err := d.value.errorAt(d.value.start(), "its value is a map, a list of lists or longer than %d KiB, and no fact can hold it; pick a part of it", maxFact>>10)
		return reading{doubt: doubt{cause: err.Error(), badExpression: true}}, err
	}
	return r, result.err
}

// slipIn names a missing input that is a near miss of a fact which this machine has. The
// config's warnings have those of whorl's own keys.
func (v *view) slipIn(d *definition) string {
	for _, key := range d.keys {
		if r := v.read(key); r.present || r.doubt.exists() || v.searches >= maxWarnings {
			continue
		}
		if _, warned := catalog.NearKnownKey(key); warned {
			continue
		}
		v.searches++
		if near, found := nearMiss(key, slices.Sorted(maps.Keys(v.node.Attributes))); found && !catalog.IsSibling(key, near) {
			return fmt.Sprintf("%s reads %s, which is missing; did you mean %s?", d, key, spell(near))
		}
	}
	return ""
}
