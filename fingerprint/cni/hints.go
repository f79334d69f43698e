package cni

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/fingerprint"
)

// maxWatched bounds the paths that networks' files can have watched. The poll covers the rest.
const maxWatched = 256

// watched is what a run's verdicts rest on, beside the configured directories.
type watched struct {
	paths   []string
	lookups int // of paths, watched or not
	links   bool
	pci     bool
	recheck time.Duration // for what gives no event
}

func (w *watched) watch(h host, path string) {
	w.lookups++
	w.add(path)
	w.watchTarget(h, path)
}

// watchTarget is for a link under -root, which the watcher follows elsewhere.
func (w *watched) watchTarget(h host, path string) {
	if resolved, _ := h.resolve(path); resolved != path {
		w.add(resolved)
	}
}

func (w *watched) add(path string) {
	if i, there := slices.BinarySearch(w.paths, path); !there && len(w.paths) < maxWatched {
		w.paths = slices.Insert(w.paths, i, path)
	}
}

func (f *fingerprinter) Watch() fingerprint.Hints {
	hints := fingerprint.Hints{Paths: slices.Concat(f.configDirs, f.path, f.found.paths), Network: f.found.links, Wake: f.wake}
	if f.runtime == nomad {
		hints.Paths = append(hints.Paths, f.host.join(kubernetesConfigDir))
	}
	if f.found.pci {
		hints.Subsystems = []string{"pci"}
	}
	return hints
}

// notify asks for another run.
func notify(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// watchTargets watches where the links in the configured directories lead under -root.
func (in *inspector) watchTargets(wanted map[program]bool) {
	if in.host.root == "" {
		return
	}
	paths := slices.Concat(in.configDirs, in.path)
	for _, f := range in.files {
		if f.target != "" {
			paths = append(paths, f.file)
		}
	}
	for _, dir := range in.path {
		for p := range wanted {
			if path := filepath.Join(dir, p.name); in.host.isLink(path) {
				paths = append(paths, path)
			}
		}
	}
	slices.Sort(paths) // so that the limit cuts the same ones in every run
	for _, path := range paths {
		in.found.watchTarget(in.host, path)
	}
}
