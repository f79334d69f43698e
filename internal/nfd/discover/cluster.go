package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/whorl-agent/whorl/internal/nfd"
)

// firstListWait lets a start publish once, with the rules, and not first without them.
const firstListWait = 3 * time.Second

// clusterRules follows the cluster's NodeFeatureRule objects, from the first read on.
type clusterRules struct {
	watch   nfd.RuleWatcher
	changed chan struct{}
	cancel  context.CancelFunc // nil while nothing is watched
	latest  *listing
	cache   parseCache
}

// listing is what one watch has seen.
type listing struct {
	answered chan struct{}

	mu      sync.Mutex
	objects map[string][]byte
	listed  bool
	err     error
}

func newClusterRules(watch nfd.RuleWatcher) *clusterRules {
	return &clusterRules{watch: watch, changed: make(chan struct{}, 1)}
}

func (c *clusterRules) stop() {
	if c.cancel != nil {
		c.cancel()
	}
	c.cancel = nil
}

func (c *clusterRules) start(kubeconfig string) {
	ctx, cancel := context.WithCancel(context.Background())
	l := &listing{answered: make(chan struct{})}
	c.cancel, c.latest = cancel, l
	answer := sync.OnceFunc(func() { close(l.answered) })
	go c.watch(ctx, kubeconfig, func(objects map[string][]byte, err error) {
		l.mu.Lock()
		if l.err = err; err == nil {
			l.objects, l.listed = maps.Clone(objects), true
		}
		l.mu.Unlock()
		answer()
		select {
		case c.changed <- struct{}{}:
		default:
		}
	})
}

func (c *clusterRules) read(ctx context.Context, kubeconfig string) (set ruleSet) {
	if c.cancel == nil {
		c.start(kubeconfig)
		select {
		case <-c.latest.answered:
		case <-time.After(firstListWait):
		case <-ctx.Done():
		}
	}
	c.latest.mu.Lock()
	objects, listed, err := c.latest.objects, c.latest.listed, c.latest.err
	c.latest.mu.Unlock()
	if !listed {
		return ruleSet{unread: cmp.Or(err, errors.New("cannot read the cluster's NodeFeatureRules: no answer yet"))}
	}
	if err != nil {
		set.warnings = []string{fmt.Sprintf("%v; the last ones stay in force", err)}
	}
	next := parseCache{}
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		// One author's bad object must not hold up every node of the cluster.
		if err := c.cache.add(&set, next, "NodeFeatureRule "+name, objects[name], nil); err != nil {
			set.warnings = append(set.warnings, fmt.Sprintf("%v; the object is dropped", err))
		}
	}
	c.cache = next
	return set
}
