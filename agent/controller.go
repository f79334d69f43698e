package agent

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/daemon"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/rollout"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/rules"
)

// A controller acts on the facts. Only the active agent has any.
type controller interface {
	// configure is called at the start and on every reload, once the quick sources' facts
	// are in the store. Nothing acts before the first call, and no call waits for a target.
	configure(*config.Config)
	// close stops acting, and undoes nothing.
	close()
}

// A controller may also be any of these.
type (
	// reporter reports on itself as the source that its entry in the list names.
	reporter interface{ fingerprint.Fingerprinter }
	// saver writes its state again, after state_dir was removed. Each controller that has a state file is one.
	saver interface{ saveAgain() error }
	// router serves routes of the API.
	router interface{ routes() func(*http.ServeMux) }
	// publisher holds facts outside the agent, and says how that is going.
	publisher interface {
		statuses() map[string]client.PublisherStatus
	}
)

// controllerEntry is one line of the list.
type controllerEntry struct {
	// open reads the controller's state. It may use the controllers before it.
	open func(*controllers, *config.Config) (controller, error)

	// For a reporter: its source, and whether a config uses it.
	source   string
	prefixes []string
	used     func(*config.Config) bool
}

// controllers are those of one active period.
type controllers struct {
	store   *client.Store
	log     hclog.Logger
	refresh func(source, trigger string)
	rejudge func(trigger string)
	reread  func(context.Context) error
	machine *sources

	judge      *rules.Judge
	judgeSaver *rules.Saver

	// Those that later ones, or the agent, use directly.
	publishers *publish.Publishers
	daemons    *daemon.Supervisor
	member     *fleet.Member
	rollouts   *rollout.Worker
	conditions conditionController

	all   []controller  // in the order of the list
	begun chan struct{} // closes once all are open and configured

	mu                 sync.Mutex
	configured, closed bool
}

func (c *controllers) open(cfg *config.Config) error {
	for _, entry := range controllerList() {
		opened, err := entry.open(c, cfg)
		if err != nil {
			if c.member != nil { // the others hold nothing until they are configured
				c.member.Close()
			}
			return err
		}
		c.all = append(c.all, opened)
	}
	return nil
}

// refresher returns a function that has a controller's source run again.
func (c *controllers) refresher(source string) func() { return func() { c.refresh(source, "wake") } }

func (c *controllers) configure(cfg *config.Config) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	for _, each := range c.all {
		each.configure(cfg)
	}
	if !c.configured {
		c.configured = true
		close(c.begun)
	}
}

func (c *controllers) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.judgeSaver != nil {
		defer c.judgeSaver.Close()
	}
	if c.closed = true; !c.configured {
		return
	}
	for _, each := range slices.Backward(c.all) {
		each.close()
	}
}

func (c *controllers) saveAgain() (err error) {
	for _, each := range c.all {
		if s, ok := each.(saver); ok {
			err = errors.Join(err, s.saveAgain())
		}
	}
	return err
}

func (c *controllers) routes() (routes []func(*http.ServeMux)) {
	for _, each := range c.all {
		if r, ok := each.(router); ok {
			routes = append(routes, r.routes())
		}
	}
	return routes
}

func (c *controllers) statuses() map[string]client.PublisherStatus {
	statuses := map[string]client.PublisherStatus{}
	if c == nil { // a request has outlasted the active period
		return statuses
	}
	for _, each := range c.all {
		if p, ok := each.(publisher); ok {
			maps.Copy(statuses, p.statuses())
		}
	}
	return statuses
}

func (c *controllers) published() map[string][]api.Published {
	if c == nil {
		return map[string][]api.Published{}
	}
	return c.publishers.Published()
}

// sources returns the reporters that a config uses. They do not answer until the
// controllers have begun, so their saved facts stand until then.
func (c *controllers) sources(cfg *config.Config) (sources []client.Source) {
	if c == nil {
		return nil
	}
	for i, entry := range controllerList() {
		if entry.source == "" || !entry.used(cfg) {
			continue
		}
		report := func(ctx context.Context) (fingerprint.Result, error) {
			select {
			case <-c.begun:
				return c.all[i].(reporter).Fingerprint(ctx)
			case <-ctx.Done():
				return fingerprint.Result{}, ctx.Err()
			}
		}
		sources = append(sources, client.Source{Name: entry.source, Prefixes: entry.prefixes, Slow: true, Fingerprinter: fingerprint.Func(report)})
	}
	return sources
}
