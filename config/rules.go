package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/cordon"
	"github.com/whorl-agent/whorl/internal/rules"
)

func (l *loader) finishRules() {
	var around rules.Surroundings
	for _, p := range l.config.Publishers {
		if _, acts := p.Block.(cordon.Provider); acts {
			around.Schedulers = append(around.Schedulers, p.Name)
		}
	}
	for _, source := range l.config.Sources {
		around.Sources = append(around.Sources, source.Plugin.Name)
		if name := source.Plugin.Name; strings.HasPrefix(name, "check.") {
			around.Keys = append(around.Keys, name+".ok", name+".value", name+".reason")
		}
	}
	for _, glob := range l.userGlobs {
		around.Prefixes = append(around.Prefixes, strings.TrimSuffix(glob, "*"))
	}
	for _, key := range slices.Sorted(maps.Keys(l.config.Client.Meta)) {
		around.Keys = append(around.Keys, "meta."+key)
	}
	l.config.Rules = l.rules.Build(around)
}
