// Package discover reads the machine as NFD's worker does, and runs the rules over that.
//
// Nothing that rules gave is withdrawn for lack of them. Rules that have been read stay in
// force while their file or the cluster cannot be read. Until all have been read once, a
// result is only partial, and a publisher withdraws nothing for such a result.
package discover

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/nfd/rule"
	"github.com/whorl-agent/whorl/internal/nfd/worker"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Settings are the block nfd { ... }.
type Settings struct {
	WorkerConfig string
	RuleFiles    []string
	ClusterRules bool
	Taints       bool
}

// Discoverer is the fingerprinter of the source nfd.
type Discoverer struct {
	Settings
	agent *setting.All

	// workerConfig carries the worker's caches, so it is kept while its text is the same.
	workerConfig worker.Config
	files        ruleFiles
	cluster      *clusterRules
}

// New does no I/O.
func New(settings Settings, agent *setting.All, watch nfd.RuleWatcher) *Discoverer {
	return &Discoverer{Settings: settings, agent: agent, cluster: newClusterRules(watch)}
}

// Reload keeps the rules that have been read, and the watch of the cluster.
func (d *Discoverer) Reload(s fingerprint.Settings) error {
	next := s.(*setting.Source).Fingerprinter.(*Discoverer)
	if !next.ClusterRules || next.agent.Kubernetes.Kubeconfig != d.agent.Kubernetes.Kubeconfig {
		d.cluster.stop()
	}
	d.Settings, d.agent, d.workerConfig = next.Settings, next.agent, worker.Config{}
	return nil
}

// Close ends the watch of the cluster.
func (d *Discoverer) Close() error {
	d.cluster.stop()
	return nil
}

// Watch implements [fingerprint.Watcher].
func (d *Discoverer) Watch() fingerprint.Hints {
	hints := worker.Hints(d.agent.Root, d.workerConfig)
	if hints.Paths = slices.Concat(hints.Paths, d.RuleFiles); d.WorkerConfig != "" {
		hints.Paths = append(hints.Paths, d.WorkerConfig)
	}
	hints.Wake = d.cluster.changed
	return hints
}

// Machine reads the features and the default labels.
func (d *Discoverer) Machine(ctx context.Context) (worker.Machine, error) {
	config, err := d.workerConfig.Reread(d.WorkerConfig)
	if err != nil {
		return worker.Machine{}, err
	}
	d.workerConfig = config
	return worker.Read(ctx, d.agent.Root, d.agent.Kubernetes.NodeName, d.workerConfig)
}

// ruleSet is the rules from one place.
type ruleSet struct {
	objects  []rule.Object
	warnings []string
	// unread is why some have never been read, so that what they give is not known.
	unread error
	// size is about the bytes that they keep. Past maxSetSize, no more are read.
	size int
}

// Fingerprint implements [fingerprint.Fingerprinter].
func (d *Discoverer) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	var inCluster ruleSet
	if d.ClusterRules {
		inCluster = d.cluster.read(ctx, d.agent.Kubernetes.Kubeconfig)
	}
	inFiles := d.files.read(d.RuleFiles)
	machine, err := d.Machine(ctx)
	if err != nil {
		return fingerprint.Result{}, err
	}
	objects, repeats := lastOfEachName(slices.Concat(inFiles.objects, inCluster.objects))
	outputs, dropped, err := rule.Run(ctx, objects, machine.Features, machine.Labels)
	if err != nil {
		return fingerprint.Result{}, err
	}
	unread := cmp.Or(inFiles.unread, inCluster.unread)
	// A rule that has not been read may be what would keep another from tainting the node.
	if !d.Taints || unread != nil {
		outputs.Taints = nil
	}
	result := fingerprint.Result{
		Facts: outputs.Facts(nfd.Source), RecheckAfter: machine.RecheckAfter,
		Warnings: slices.Concat(machine.Warnings, inFiles.warnings, inCluster.warnings, repeats, dropped),
	}
	if unread != nil {
		return result, unreadRules{unread}
	}
	return result, nil
}

type unreadRules struct{ cause error }

func (u unreadRules) Error() string {
	return fmt.Sprintf("%v; until all rules have been read, nothing on the Node is changed or withdrawn", u.cause)
}

func (unreadRules) Unwrap() error { return fingerprint.ErrPartial }

// lastOfEachName keeps one object of a name, as a cluster does, and returns them in name order.
func lastOfEachName(all []rule.Object) (objects []rule.Object, warnings []string) {
	named := map[string]rule.Object{}
	for _, object := range all {
		if _, repeated := named[object.Name]; repeated {
			warnings = append(warnings, fmt.Sprintf("two NodeFeatureRule objects are named %q, and only the cluster's or the later file's runs; rename or remove one", object.Name))
		}
		named[object.Name] = object
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		objects = append(objects, named[name])
	}
	return objects, warnings
}
