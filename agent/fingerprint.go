package agent

import (
	"context"

	"github.com/whorl-agent/whorl/client"
)

// Fingerprint describes the machine once. It needs no running agent and writes no
// state. Problems are in the node's statuses; only the config's warnings are logged.
func Fingerprint(ctx context.Context, options Options) (*client.Node, error) {
	a, err := New(options)
	if err != nil {
		return nil, err
	}
	defer a.sources.close()
	a.logConfigWarnings(a.config)
	manager := client.NewFingerprintManager(nil)
	defer manager.Close()
	if _, err := manager.Reload("start", a.plan()).Wait(ctx); err != nil {
		return nil, err
	}
	node := *manager.Store().Node()
	node.Index = 1 // how many steps the facts arrived in is chance
	return &node, nil
}
