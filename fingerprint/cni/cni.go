// Package cni reports CNI networks, whether a container could join each, and the
// plugin binaries behind them.
//
// These always hold:
//
//   - Files are chosen and refused as the configured runtime does it.
//   - A binary is executed only if a network calls it or it is a reference
//     plugin, and one that has answered is not asked again until it changes.
//   - Between reloads, a file caught half written changes no fact.
//   - A transient error, such as having no descriptors left, is an error and
//     never a network that has gone. A verdict that whorl cannot reach is left out.
//   - No ADD is run unless attach_test asks for it, and each is followed by a DEL.
package cni

import (
	"context"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/fingerprint"
)

type fingerprinter struct {
	settings
	cache    *answerCache
	grace    grace
	checker  *checker
	attacher *attacher
	found    watched       // by the last run
	wake     chan struct{} // work in the background has a new result
}

func (f *fingerprinter) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	configDirs, err := findDirectories(f.host, "cni_config_dir", f.configDirs)
	if err != nil {
		return fingerprint.Result{}, err
	}
	path, err := findDirectories(f.host, "cni_path", f.path)
	if err != nil {
		return fingerprint.Result{}, err
	}
	loaded, err := readDirs(f.host, configDirs.found, f.configDirs)
	if err != nil {
		return fingerprint.Result{}, err
	}
	f.grace.applyToFiles(loaded.files)

	in := &inspector{settings: f.settings, files: loaded.inOrder(), links: newLinks(f.host)}
	s := newSelection(in)
	if err := in.links.sys.Err(); err != nil {
		return fingerprint.Result{}, err
	}
	wanted := wantedPrograms(in.candidates)
	found, err := findBinaries(f.host, path.found, wanted)
	if err != nil {
		return fingerprint.Result{}, err
	}
	if err := queryBinaries(ctx, found, f.cache); err != nil {
		return fingerprint.Result{}, err
	}
	graceEnd := f.grace.applyToBinaries(found, wanted)
	in.watchTargets(wanted)
	f.found = in.found

	for _, c := range in.candidates {
		c.verdict = c.staticVerdict(found, path.unreadable)
	}
	s.choose(found)
	s.warnOfUnusedBlocks(in.candidates)
	used := s.networks
	var pod podNetwork
	if f.runtime == nomad {
		s.applyNomadRules()
		s.warnOfNomadDirs()
	} else if pod = s.defaultNetwork(found); pod.candidate != nil && !slices.Contains(used, pod.candidate) {
		used = append(slices.Clip(used), pod.candidate)
	}
	nextCheck, attachWarnings, err := f.runChecks(ctx, used, path.found, found)
	if err != nil {
		return fingerprint.Result{}, err
	}

	r := report{fingerprint.Result{
		Facts:        make(map[string]string, 6*len(s.networks)+2*len(found)+4),
		Warnings:     slices.Concat(configDirs.warnings, path.warnings, loaded.warnings, s.warnings, attachWarnings),
		RecheckAfter: soonest(graceEnd, nextCheck, in.found.recheck),
	}}
	for _, c := range s.networks {
		r.addNetwork(c)
	}
	r.addBinaries(found)
	if path.unreadable {
		r.Unknown = append(r.Unknown, "cni.plugin.", "plugins.cni.")
	}
	r.addTotals(s, pod, configDirs.unreadable || loaded.unreadable)
	return r.Result, nil
}

// runChecks runs plugins and probes for the networks in which no fault has been found.
// It returns when to run again.
func (f *fingerprinter) runChecks(ctx context.Context, used []*candidate, path []string, found binaries) (time.Duration, []string, error) {
	var toCheck, toAttach []target
	var collect func([]*candidate)
	collect = func(candidates []*candidate) {
		for _, c := range candidates {
			if c.verdict.reason == "" && c.hasChecks() && c.hasBinaries(found) {
				toCheck = append(toCheck, newTarget(c, path, found))
			}
			collect(c.parts)
		}
	}
	collect(used)
	nextCheck, err := f.checker.apply(ctx, toCheck)
	if err != nil {
		return 0, nil, err
	}
	for _, c := range used {
		if c.settings.attaches() && c.wholeVerdict().reason == "" && c.hasBinaries(found) {
			toAttach = append(toAttach, newTarget(c, path, found))
		}
	}
	nextTest, warnings := f.attacher.apply(ctx, f.settings, toAttach)
	return soonest(nextCheck, nextTest), warnings, nil
}
