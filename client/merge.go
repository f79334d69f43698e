package client

import (
	"fmt"
	"slices"
)

// merged is the facts of all the sources together. It follows their changes key by key, so that a
// snapshot does not have to be put together again.
type merged struct {
	facts     map[string]string
	versions  map[string]*factSet // that facts has, by source
	conflicts map[string][]string // warnings, by source
}

// update returns the keys that may have changed, unless it had to start again.
func (g *merged) update(sources []*sourceState) (keys []string, known bool) {
	// With a contested key, a change in one source can bring another's value to light.
	known = g.facts != nil && len(g.conflicts) == 0 && len(sources) == len(g.versions)
	for i := 0; known && i < len(sources); i++ {
		s := sources[i]
		before, had := g.versions[s.Name]
		now := s.current()
		own := now.changedSince(before)
		known = had && g.apply(before, now, own)
		g.versions[s.Name], keys = now, append(keys, own...)
	}
	if !known {
		g.rebuild(sources)
	}
	return keys, known
}

// apply fails if one of a source's changed keys is another's.
func (g *merged) apply(before, now *factSet, keys []string) bool {
	for _, key := range keys {
		_, taken := g.facts[key]
		if _, own := before.all()[key]; taken && !own {
			return false
		}
		if value, has := now.all()[key]; has {
			g.facts[key] = value
		} else {
			delete(g.facts, key)
		}
	}
	return true
}

func (g *merged) rebuild(sources []*sourceState) {
	*g = merged{make(map[string]string, len(g.facts)), map[string]*factSet{}, map[string][]string{}}
	for _, s := range sources {
		g.versions[s.Name] = s.current()
		for key, value := range g.versions[s.Name].all() {
			if _, taken := g.facts[key]; !taken {
				g.facts[key] = value
				continue
			}
			owner := slices.IndexFunc(sources, func(s *sourceState) bool {
				_, has := g.versions[s.Name].all()[key]
				return has
			})
			g.conflicts[s.Name] = append(g.conflicts[s.Name], fmt.Sprintf("fact %q is left out, because fingerprinter %q has it too", key, sources[owner].Name))
		}
		slices.Sort(g.conflicts[s.Name])
	}
}
