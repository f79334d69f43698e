package cni

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
)

// report builds a run's result.
type report struct{ fingerprint.Result }

// report returns a network's part of the result, which is the last one while its verdict stays.
func (c *candidate) report() *fingerprint.Result {
	if v := c.wholeVerdict(); c.result == nil || v != c.reported {
		r := report{fingerprint.Result{Facts: map[string]string{}}}
		r.addNetwork(c, v)
		c.result, c.reported = &r.Result, v
	}
	return c.result
}

func (r *report) addNetwork(c *candidate, v verdict) {
	prefix := "cni.network." + c.Name + "."
	r.Facts[prefix+"plugins"] = strings.Join(c.chain(), ",")
	r.Facts[prefix+"version"] = c.version
	r.Facts[prefix+"file"] = c.file
	r.Facts[prefix+"digest"] = c.digest()
	if len(c.offered) > 0 {
		r.Facts[prefix+"versions"] = strings.Join(c.offered, ",")
	}
	if len(c.delegates) > 0 {
		r.Facts[prefix+"delegates"] = strings.Join(c.delegates, ",")
	}
	r.addVerdict(prefix, v)
	if v.reason == "" && v.doubt != "" {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s: cannot tell whether network %q is ready: %s", c.file, c.Name, v.doubt))
	}
}

func (r *report) addVerdict(prefix string, v verdict) {
	switch {
	case v.reason != "":
		r.Facts[prefix+"ready"], r.Facts[prefix+"reason"] = "false", v.reason
	case v.unknown:
		r.Unknown = append(r.Unknown, prefix+"ready", prefix+"reason")
	default:
		r.Facts[prefix+"ready"] = "true"
	}
}

// addBinaries prefers the binary on cni_path to one of the same name in Multus's binDir.
func (r *report) addBinaries(found binaries) {
	added := map[string]bool{}
	for _, p := range slices.SortedFunc(maps.Keys(found), func(a, b program) int {
		return cmp.Or(strings.Compare(a.name, b.name), strings.Compare(a.dir, b.dir))
	}) {
		b := found[p]
		if b.status != answered && b.status != notStarted {
			r.RecheckAfter = soonest(r.RecheckAfter, firstRetry)
		}
		if added[p.name] {
			continue
		}
		added[p.name] = true
		release, protocols := "plugins.cni.version."+p.name, "cni.plugin."+p.name+".protocols"
		if b.problem == "" {
			r.Facts[release], r.Facts[protocols] = b.Release, strings.Join(b.Protocols, ",")
			continue
		}
		r.Warnings = append(r.Warnings, b.path+": "+b.problem)
		r.Unknown = append(r.Unknown, release, protocols)
	}
}

// addTotals goes last, since a machine with no other fact has no CNI.
func (r *report) addTotals(s *selection, pod podNetwork, unreadableDir bool) {
	if unreadableDir || slices.ContainsFunc(s.files, func(f *configFile) bool { return isUnreadable(f.err) }) {
		r.Unknown = append(r.Unknown, "cni.network.")
	}
	if len(r.Facts) == 0 && len(s.networks) == 0 && s.invalid == 0 {
		if unreadableDir {
			r.Unknown = append(r.Unknown, "cni.")
		}
		return
	}
	r.Facts["cni.invalid_files"] = strconv.Itoa(s.invalid)
	if s.runtime == nomad {
		return
	}
	if unreadableDir {
		pod = podNetwork{verdict: undecided("")}
	}
	if pod.name != "" {
		r.Facts["cni.default_network"] = pod.name
	} else if pod.verdict.unknown {
		r.Unknown = append(r.Unknown, "cni.default_network")
	}
	if pod.candidate != nil {
		pod.verdict = pod.candidate.wholeVerdict()
	}
	r.addVerdict("cni.", pod.verdict)
}
