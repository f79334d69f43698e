package kubernetes

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// drift tells the changes that whorl must answer from the rest, such as heartbeats, other
// people's labels and its own writes.
type drift struct {
	mu      sync.Mutex
	changed func()
	// busy is set from a read to the end of its write, and pending is the newest Node seen meanwhile.
	busy    bool
	pending *nodeObject

	// These are of the last write: its resourceVersions, the wanted names, and how it left them.
	versions []string
	names    []string
	left     map[string]string
}

// view returns all that a write of some names depends on.
func view(node *nodeObject, names []string) map[string]string {
	if node == nil || node.Metadata.UID == "" {
		return nil
	}
	parts := map[string]string{"the uid": node.Metadata.UID}
	for _, name := range names {
		if value, exists := node.value(name); exists {
			parts[name] = value
		}
	}
	for key, value := range node.Metadata.Annotations {
		if key == outputsAnnotation || nfdListKind(key) != "" {
			parts["list "+key] = value
		}
	}
	return parts
}

func (d *drift) begin() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.busy, d.versions = true, nil
}

func (d *drift) saw(version string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.versions = append(d.versions, version)
}

func (d *drift) end(node *nodeObject, names []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.busy, d.names, d.left = false, names, view(node, names)
	d.check()
}

// watched calls changed, now or after the write that is under way, if a Node needs another.
func (d *drift) watched(node *nodeObject, changed func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.changed, d.pending = changed, node
	d.check()
}

func (d *drift) check() {
	node := d.pending
	if d.busy || node == nil {
		return
	}
	if d.pending = nil; !slices.Contains(d.versions, node.Metadata.ResourceVersion) && !maps.Equal(view(node, d.names), d.left) {
		d.changed()
	}
}

func (k *kubernetesTarget) Watch(ctx context.Context, changed func()) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { k.watch.run(ctx, k.settings) })
	k.watch.follow(ctx, func(node *nodeObject) {
		if node == nil {
			changed() // so that polling begins
			return
		}
		k.drift.watched(node, changed)
	})
}

func (k *kubernetesTarget) Watching() bool {
	node, _ := k.watch.newest()
	return node != nil
}
