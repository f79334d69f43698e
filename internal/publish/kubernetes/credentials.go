package kubernetes

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"
)

// credentialCaches has a *credentialCache for the path of each kubeconfig with a plugin. It is
// the process's, as client-go's connections are: the clients of one cluster have no common
// owner, and each would otherwise run the plugin, and again after every reload.
var credentialCaches sync.Map

// credentialCache is what a kubeconfig's plugin gave last.
type credentialCache struct {
	// lock guards the rest, and is held while the plugin runs. It is a channel so that a wait for it can end.
	lock chan struct{}

	kubeconfig []byte
	credential *credential
	err        error
	finished   time.Time
}

func credentialCacheOf(path string) *credentialCache {
	cache, _ := credentialCaches.LoadOrStore(path, &credentialCache{lock: make(chan struct{}, 1)})
	return cache.(*credentialCache)
}

// get runs the plugin unless the last credential is still good. refused is one that got a 401, or nil.
func (c *credentialCache) get(ctx context.Context, access clusterAccess, refused *credential) (*credential, error) {
	asked := time.Now()
	select {
	case c.lock <- struct{}{}:
		defer func() { <-c.lock }()
	case <-ctx.Done():
		return nil, fmt.Errorf("%s: %w", access.source, access.plugin.failure("has not answered yet"))
	}
	last := c.credential
	good := last != nil && last != refused && (last.expires.IsZero() || time.Now().Before(last.expires))
	// Those who waited for a run share its result, also if it failed.
	if bytes.Equal(c.kubeconfig, access.kubeconfig) && (good || c.finished.After(asked)) {
		return last, c.err
	}
	next, err := access.plugin.run(ctx)
	if err != nil {
		err = fmt.Errorf("%s: %w", access.source, err)
	}
	// A run that this caller cut short says nothing to the others.
	if err == nil || ctx.Err() == nil {
		c.kubeconfig, c.credential, c.err, c.finished = access.kubeconfig, next, err, time.Now()
	}
	return next, err
}
