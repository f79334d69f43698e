package gfd

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/setting"
)

const (
	prefix = "nvidia.com/"
	// A label's name, after its prefix, and its value have these limits.
	maxLength  = 63
	separators = "-_."
)

// labels collects what one run could tell, and why it could not tell the rest.
type labels struct {
	values   map[string]string
	failures []string
	warnings []string
	unknown  []string // keys of facts that whorl has no way to learn here
}

func newLabels() *labels { return &labels{values: map[string]string{}} }

// set leaves out a label that Kubernetes would refuse, as NFD does with GFD's.
func (l *labels) set(name, value string) {
	if !valid(name) || value != "" && !valid(value) {
		l.warnings = append(l.warnings, fmt.Sprintf(
			"the label %q is left out, because Kubernetes allows only %d letters, digits, -, _ and ., with a letter or digit at each end",
			prefix+name+"="+value, maxLength))
		return
	}
	l.values[prefix+name] = value
}

func (l *labels) setNumber(name string, n uint64) { l.set(name, strconv.FormatUint(n, 10)) }

// setUnknown is for labels that no later run would tell either.
func (l *labels) setUnknown(warning string, names ...string) {
	outputs := nfd.NewOutputs()
	for _, name := range names {
		outputs.Labels[prefix+name] = ""
	}
	l.unknown = slices.AppendSeq(l.unknown, maps.Keys(outputs.Facts(nfd.GFDSource)))
	l.warnings = append(l.warnings, warning)
}

// fail records an error, and reports whether there was one.
func (l *labels) fail(err error) bool {
	if err != nil && !slices.Contains(l.failures, err.Error()) {
		l.failures = append(l.failures, err.Error())
	}
	return err != nil
}

func (l *labels) err() error {
	if len(l.failures) == 0 {
		return nil
	}
	return errors.New(strings.Join(l.failures, "; "))
}

func valid(text string) bool {
	return len(text) <= maxLength && setting.MadeOf(text, setting.Alphanumerics+separators) && text == strings.Trim(text, separators)
}

// clean spells a name as GFD does. It deletes what whorl's own labels turn into a dash.
func clean(text string) string {
	kept := strings.Map(func(r rune) rune {
		if strings.ContainsRune(setting.Alphanumerics+separators+" ", r) {
			return r
		}
		return -1
	}, text)
	return strings.Join(strings.Fields(kept), "-")
}
