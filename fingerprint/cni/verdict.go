package cni

import (
	"fmt"
	"slices"
	"strings"
)

// maxReasons keeps a reason readable when a long chain lacks everything.
const maxReasons = 5

// verdict says whether a container could join a network. The zero value is yes.
type verdict struct {
	reason  string // why it could not
	unknown bool   // whorl could not tell; a reason overrides it
	doubt   string // why not, unless the answer is on its way
}

func undecided(doubt string) verdict { return verdict{unknown: true, doubt: doubt} }

// and keeps the worse of two verdicts, or the first of two alike.
func (v verdict) and(other verdict) verdict {
	if v.reason != "" || v.unknown && other.reason == "" {
		return v
	}
	return other
}

// staticVerdict rests on the files, the binaries' answers and what the inspector saw.
func (c *candidate) staticVerdict(found binaries, pathUnreadable bool) verdict {
	var faults []string
	doubts := slices.Clone(c.doubts)
	for _, need := range c.needs {
		if pathUnreadable && found[need.program] == nil && isFileName(need.name) {
			doubts = appendNew(doubts, need.describe("may be in a directory of cni_path that cannot be read"))
		} else if fault := unmet(need, found[need.program]); fault != "" {
			faults = appendNew(faults, need.describe(fault))
		}
	}
	switch {
	case len(faults) > 0:
		return verdict{reason: joinReasons(faults)}
	case len(c.faults) > 0:
		return verdict{reason: joinReasons(c.faults)}
	case len(doubts) > 0:
		return undecided(joinReasons(doubts))
	}
	return verdict{}
}

// wholeVerdict adds the verdicts of the networks that c hands pods to. Their reasons
// go first, since Multus's own daemon waits for them.
func (c *candidate) wholeVerdict() verdict {
	var whole verdict
	for _, part := range c.parts {
		v := part.wholeVerdict()
		if v.reason != "" {
			v.reason = fmt.Sprintf("Multus hands pods to network %.255q, which is not ready: %s", part.Name, v.reason)
		}
		whole = whole.and(v)
	}
	return whole.and(c.verdict)
}

func joinReasons(reasons []string) string {
	if len(reasons) > maxReasons {
		return strings.Join(reasons[:maxReasons], "; ") + "; and more"
	}
	return strings.Join(reasons, "; ")
}

func unmet(need need, b *binary) string {
	switch {
	case !isFileName(need.name):
		return "is a path, and must be the name of a file on cni_path"
	case b == nil:
		return "is not on cni_path"
	case b.problem != "":
		return "at " + b.path + " " + b.problem
	case !slices.Contains(b.Protocols, need.version):
		return fmt.Sprintf("does not speak CNI version %.40q, only %s", need.version, strings.Join(b.Protocols, ", "))
	}
	return ""
}
