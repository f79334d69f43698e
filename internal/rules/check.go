package rules

import (
	"fmt"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/hclfile"
)

// ParseRequirement parses a setting that must be true or false.
func ParseRequirement(name string, source hclfile.Expression) (*Expression, error) {
	e, err := Parse(source)
	if err != nil {
		return nil, err
	}
	return e, e.checkConstant(name, true)
}

// Check judges a snapshot as a condition's require does. The reason is empty while it is [Passing].
func (e *Expression) Check(node *client.Node) (state State, reason string) {
	switch v := (&definition{require: e}).verdict(newView(node, nil)); {
	case v.met:
		return Passing, ""
	case v.doubt.exists():
		return Unknown, v.reason
	default:
		return Failing, v.reason
	}
}

// Slips describes the names that can be told to be no facts without reading a config or a machine.
func (e *Expression) Slips() (slips []string) {
	for _, key := range e.keys {
		if len(slips) >= maxWarnings {
			break
		}
		near, found := catalog.NearKnownKey(key)
		if remedy := remedyFor(key, near, found); remedy != "" {
			slips = append(slips, fmt.Sprintf("reads %s, which is no fact; %s", key, remedy))
		}
	}
	return slips
}

// InDoubt returns what tells whether a snapshot's fact is only remembered.
func InDoubt(node *client.Node) func(key, value string) bool {
	v := newView(node, nil)
	return func(key, _ string) bool { return v.read(key).doubt.exists() }
}

// Holds reports whether the expression is true. Its error is of an evaluation that failed.
func (e *Expression) Holds(node *client.Node) (bool, error) {
	v := e.over(newView(node, nil)).truth(e.root)
	return v.is(true), v.err
}
