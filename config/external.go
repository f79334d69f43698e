package config

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/internal/hclfile"
)

// factPrefixes start whorl's own facts or name its duties, beside its fingerprinters' names.
const factPrefixes = "daemon imex_peers kernel node numa os package plugins rdma unique"

func (l *loader) decodeExternal(block hclfile.Value) {
	name := block.Key
	if !madeOf(name, alphanumerics+"_-") {
		block.Errorf("fingerprinter %q cannot start a fact's key; use only letters, digits, _ and - in its name", name)
	} else if slices.Contains(strings.Fields(builtInFingerprinters+" "+factPrefixes), strings.ToLower(name)) {
		block.Errorf("fingerprinter %q has a name that whorl's own facts use; choose another, such as %q", name, "site_"+name)
	}
	external := l.externals.open(block, External{Name: name, Timeout: 10 * time.Second})
	block.Decode(hclfile.Fields{
		"command":  command(&external.Command),
		"interval": hclfile.Duration(&external.Interval),
		"timeout":  hclfile.PositiveDuration(&external.Timeout),
		"watch":    hclfile.List(&external.Watch, watchedPath),
	})
}

func watchedPath(text string) (string, error) {
	if text == "" {
		return "", errors.New("holds an empty path; remove it")
	}
	return absolute(text)
}

func (l *loader) finishExternals() {
	for _, name := range l.externals.labels() {
		external := l.externals[name]
		if external.value.Command == nil {
			external.at.Errorf(`fingerprinter %q has no command; add command = ["/path/to/program"]`, name)
		}
		l.config.Externals = append(l.config.Externals, external.value)
	}
}
