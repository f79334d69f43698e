package cni

import (
	"fmt"
	"slices"
	"strings"
)

// maxReasons keeps a reason readable when a long chain lacks everything.
const maxReasons = 5

// whyNotReady returns what stops a runtime from using n, or "".
func whyNotReady(n network, binaries map[string]*binary) string {
	var reasons []string
	for _, need := range n.needs() {
		fault := unmet(need, binaries[need.name])
		if fault == "" {
			continue
		}
		reason := fmt.Sprintf("%s %.80q %s", need.role, need.name, fault)
		if slices.Contains(reasons, reason) {
			continue
		}
		if len(reasons) == maxReasons {
			reasons = append(reasons, "and more")
			break
		}
		reasons = append(reasons, reason)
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
