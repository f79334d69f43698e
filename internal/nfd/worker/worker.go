// Package worker does what Node Feature Discovery's worker does: it reads a machine's
// features, and gives the labels that need no NodeFeatureRule.
//
// A label that lapses can take a GPU driver off its node. So a file that cannot be read for
// a cause that may pass fails the whole read, and the caller keeps the last result.
package worker

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/machine"
	"github.com/whorl-agent/whorl/internal/nfd"
)

// maxWarnings keeps a file of bad lines from filling the status.
const maxWarnings = 50

// Machine is what NFD's worker would hand its master.
type Machine struct {
	// Features share their elements with later reads, so those must not be changed.
	Features nfd.Features
	// Labels are valid. Those of custom rules and feature files may lack a prefix. Such a
	// label loses to one that has the same name with the default prefix.
	Labels   map[string]string
	Warnings []string
	// RecheckAfter, if not zero, is when a feature file's lines next expire, or when a change
	// that is under way will be over.
	RecheckAfter time.Duration
}

// A source is one of NFD's. It reads features, and makes labels of them.
type source struct {
	name   string
	read   func(*reading)
	labels func(*reading) map[string]string
	// The kernel's events that concern it.
	subsystems []string
}

// sources are in the order in which their labels replace one another.
func sources() []source {
	return []source{
		// The parameters of KVM come and go with its modules.
		{"cpu", readCPU, cpuLabels, []string{"cpu", "module"}},
		{"kernel", readKernel, kernelLabels, []string{"module", "misc"}},
		{"memory", readMemory, memoryLabels, []string{"node", "nd"}},
		// The number of virtual functions changes with no event of the link's.
		{"network", readNetwork, networkLabels, []string{"pci"}},
		{"pci", readPCI, pciLabels, []string{"pci", "iommu"}},
		{"storage", readStorage, storageLabels, []string{"block"}},
		{"system", readSystem, systemLabels, nil},
		{"usb", readUSB, usbLabels, []string{"usb"}},
		{"custom", func(*reading) {}, customLabels, nil},
		{"local", readLocal, localLabels, nil},
	}
}

// A reading is one call of Read.
type reading struct {
	Machine
	ctx      context.Context
	tree     *files.Tree
	config   Config
	nodeName string
	now      time.Time
	err      error // fails the read

	labelLines map[string]string // the file and line of each feature file's label
}

// Read reads the machine under root. Calls with one config must not overlap, since it keeps
// what is slow to read from one to the next.
func Read(ctx context.Context, root, nodeName string, config Config) (Machine, error) {
	if config.cache == nil {
		config = defaults()
	}
	r := &reading{ctx: ctx, tree: files.NewTree(root), config: config, nodeName: nodeName, now: time.Now()}
	r.Machine = Machine{Features: nfd.NewFeatures(), Labels: map[string]string{}, Warnings: slices.Clone(config.warnings)}
	config.cache.expire(r)
	for _, s := range sources() {
		if config.featureSources[s.name] && ctx.Err() == nil {
			s.read(r)
		}
	}
	for _, s := range sources() {
		if config.labelSources[s.name] && ctx.Err() == nil {
			r.addLabels(s.name, s.labels(r))
		}
	}
	for _, err := range []error{context.Cause(ctx), r.tree.Transient(), r.err} {
		if err != nil {
			config.cache.forgetDevices()
			return Machine{}, fmt.Errorf("%w; the labels stay as they are until the machine can be read", err)
		}
	}
	if extra := len(r.Warnings) - maxWarnings; extra > 0 {
		r.Warnings = append(r.Warnings[:maxWarnings], fmt.Sprintf("and %d more warnings", extra))
	}
	if err := r.tree.Unreadable(); err != nil {
		config.cache.forgetDevices()
		r.warn("%v", err)
	}
	withhold(r.Features.Flags, config.noPublishFeatures)
	withhold(r.Features.Attributes, config.noPublishFeatures)
	withhold(r.Features.Instances, config.noPublishFeatures)
	return r.Machine, nil
}

// withhold removes features by name. A pattern that ends in * is a prefix.
func withhold[T any](features map[string]T, patterns []string) {
	for _, pattern := range patterns {
		prefix, isPrefix := strings.CutSuffix(pattern, "*")
		for name := range features {
			if name == pattern || isPrefix && strings.HasPrefix(name, prefix) {
				delete(features, name)
			}
		}
	}
}

// Hints say when to read again. Swap, SELinux's mode and the CPUs' power settings
// change with no event, and wait for the poll.
func Hints(root string, config Config) fingerprint.Hints {
	if config.cache == nil {
		config = defaults()
	}
	hints := fingerprint.Hints{Network: config.featureSources["network"], Interval: config.sleepInterval}
	for _, s := range sources() {
		if config.featureSources[s.name] {
			hints.Subsystems = append(hints.Subsystems, s.subsystems...)
		}
	}
	slices.Sort(hints.Subsystems)
	hints.Subsystems = slices.Compact(hints.Subsystems)
	watch := func(wanted bool, paths ...string) {
		for _, path := range paths {
			if wanted && path != "" {
				hints.Paths = append(hints.Paths, filepath.Join(root, path))
			}
		}
	}
	watch(config.featureSources["local"], featuresDir)
	watch(config.labelSources["custom"], customDir)
	watch(config.featureSources["system"], machine.OSReleaseFiles()...)
	watch(config.featureSources["memory"], machine.HugePageSettings()...)
	watch(config.featureSources["kernel"], config.kconfigFile)
	return hints
}

func (r *reading) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

func (r *reading) recheckAt(when time.Time) {
	if after := max(when.Sub(r.now), time.Millisecond); r.RecheckAfter == 0 || after < r.RecheckAfter {
		r.RecheckAfter = after
	}
}

func (r *reading) setFlags(feature string, lists ...[]string) {
	flags := map[string]struct{}{}
	for _, names := range lists {
		for _, name := range names {
			flags[name] = struct{}{}
		}
	}
	r.Features.Flags[feature] = nfd.Flags{Elements: flags}
}

// setAttributes leaves the feature out if the elements are nil.
func (r *reading) setAttributes(feature string, elements map[string]string) {
	if elements != nil {
		r.Features.Attributes[feature] = nfd.Attributes{Elements: elements}
	}
}

func (r *reading) setInstances(feature string, elements []nfd.Instance) {
	if elements == nil {
		elements = []nfd.Instance{} // [] in JSON
	}
	r.Features.Instances[feature] = nfd.Instances{Elements: elements}
}

func (r *reading) attributes(feature string) map[string]string {
	return r.Features.Attributes[feature].Elements
}

func (r *reading) instances(feature string) []nfd.Instance {
	return r.Features.Instances[feature].Elements
}
