// Package cni reports CNI networks, whether a container could join each, and the
// plugin binaries behind them.
//
// These always hold:
//
//   - Files are chosen and refused as the configured runtime does it.
//   - A binary is executed only if a network calls it or it is a reference
//     plugin, and one that has answered is not asked again until it changes.
//   - A file is parsed again only if its bytes differ. A reload and a poll read every file.
//   - Between reloads, a file caught half written changes no fact.
//   - A transient error, such as having no descriptors left, is an error and
//     never a network that has gone. A verdict that whorl cannot reach is left out.
//   - No ADD is run unless attach_test asks for it, and each is followed by a DEL.
package cni

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/changed"
	"github.com/whorl-agent/whorl/internal/collect"
)

type fingerprinter struct {
	settings
	cache    *answerCache
	grace    grace
	checker  *checker
	attacher *attacher
	wake     chan struct{} // work in the background has a new result

	// These are from the last run.
	found    watched
	loaded   *loaded
	binaries binaries
	parts    collect.Parts
}

// UsesChanges implements [changed.User].
func (*fingerprinter) UsesChanges() {}

func (f *fingerprinter) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	configDirs, err := findDirectories(f.host, "cni_config_dir", f.configDirs)
	if err != nil {
		return fingerprint.Result{}, err
	}
	path, err := findDirectories(f.host, "cni_path", f.path)
	if err != nil {
		return fingerprint.Result{}, err
	}
	in, err := f.readFiles(configDirs.found, changed.From(ctx))
	if err != nil {
		return fingerprint.Result{}, err
	}
	loaded := f.loaded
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

	sameBinaries := !path.unreadable && maps.EqualFunc(found, f.binaries, (*binary).equal)
	if f.binaries = found; path.unreadable {
		f.binaries = nil
	}
	for _, c := range in.candidates {
		if c.static == nil || !sameBinaries {
			c.static = new(c.staticVerdict(found, path.unreadable))
		}
		c.verdict = *c.static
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
		Facts:        make(map[string]string, 2*len(found)+4),
		Warnings:     slices.Concat(configDirs.warnings, path.warnings, loaded.warnings, s.warnings, attachWarnings),
		RecheckAfter: soonest(graceEnd, nextCheck, in.found.recheck),
	}}
	parts := make([]*fingerprint.Result, len(s.networks))
	for i, c := range s.networks {
		parts[i] = c.report()
	}
	r.addBinaries(found)
	if path.unreadable {
		r.Unknown = append(r.Unknown, "cni.plugin.", "plugins.cni.")
	}
	r.addTotals(s, pod, configDirs.unreadable || loaded.unreadable)
	f.parts.AddTo(ctx, &r.Result, parts)
	return r.Result, nil
}

// readFiles reads again only the files that events have named, where it can.
func (f *fingerprinter) readFiles(dirs []string, changes *changed.Set) (_ *inspector, err error) {
	in := &inspector{settings: f.settings, links: newLinks(f.host)}
	if f.loaded.canUpdate(dirs, changes) {
		if err = f.loaded.update(f.host, f.configDirs, changes); !changes.Kernel {
			// What the kept inspections need watched is among what the last run did.
			in.sameLinks, in.found = true, watched{links: f.found.links, pci: f.found.pci}
		}
	} else {
		var earlier []*configFile
		if f.loaded != nil {
			earlier = f.loaded.files
		}
		f.loaded, err = readDirs(f.host, dirs, f.configDirs, earlier)
	}
	if err != nil {
		f.loaded = nil
		return nil, err
	}
	in.files = f.grace.applyToFiles(f.loaded.files)
	return in, nil
}

// runChecks runs plugins and probes for the networks in which no fault has been found.
// It returns when to run again.
func (f *fingerprinter) runChecks(ctx context.Context, used []*candidate, path []string, found binaries) (time.Duration, []string, error) {
	var toCheck, toAttach []target
	var collect func([]*candidate)
	collect = func(candidates []*candidate) {
		for _, c := range candidates {
			if c.verdict.reason == "" && c.hasChecks && c.hasBinaries(found) {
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
