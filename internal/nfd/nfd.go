// Package nfd has what the parts that stand in for Node Feature Discovery share: the
// features of a machine, the outputs for its Node, and the facts that carry those outputs.
//
// The packages under it read the machine as NFD's worker does, and run NodeFeatureRules as
// its master does. Features never enter the store, since there are some two thousand.
package nfd

import "context"

// Features are a machine's, by names such as "cpu.cpuid". Their JSON is that of
// "nfd export features".
type Features struct {
	Flags      map[string]Flags      `json:"flags"`
	Attributes map[string]Attributes `json:"attributes"`
	Instances  map[string]Instances  `json:"instances"`
}

// NewFeatures returns none.
func NewFeatures() Features {
	return Features{map[string]Flags{}, map[string]Attributes{}, map[string]Instances{}}
}

// Flags are a set of names.
type Flags struct {
	Elements map[string]struct{} `json:"elements"`
}

// Attributes are names with values.
type Attributes struct {
	Elements map[string]string `json:"elements"`
}

// Instances are a list of things of one kind, such as PCI devices.
type Instances struct {
	Elements []Instance `json:"elements"`
}

// Instance is one of them.
type Instance struct {
	Attributes map[string]string `json:"attributes"`
}

// A RuleWatcher follows a cluster's NodeFeatureRule objects until ctx ends. It calls saw with
// all of them as JSON, by name, once they are listed and after each change. A cluster without
// the CRD has none. After an error it goes on trying, and the last objects still stand.
// The kubeconfig is empty in a pod.
type RuleWatcher func(ctx context.Context, kubeconfig string, saw func(objects map[string][]byte, err error))
