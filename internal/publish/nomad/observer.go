package nomad

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/cordon"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/reconcile"
)

// firstAnswerWait lets the facts outlast a restart of whorl. It is all that a Nomad that
// hangs can add to whorl's start.
const firstAnswerWait = 500 * time.Millisecond

// Observer follows Nomad's record of this node. It reports that as facts, and signals a
// Nomad that lacks a network.
type Observer struct {
	store   *client.Store
	daemons Daemons
	log     hclog.Logger
	refresh func()

	mu       sync.Mutex
	settings *block // nil while there is none
	stop     context.CancelFunc
	answered context.Context // ends with the first answer, or after firstAnswerWait
	node     *nomadapi.Node  // nil while Nomad does not answer
	err      error
	warnings []string
	changed  reconcile.Notifier
}

// NewObserver does no I/O. It calls refresh, with no lock held, when its facts may have changed.
func NewObserver(store *client.Store, daemons Daemons, log hclog.Logger, refresh func()) *Observer {
	return &Observer{store: store, daemons: daemons, log: log.Named(Name), refresh: refresh, stop: func() {}}
}

// Configure follows the Nomad of the publish block, if there is one. It waits for nothing.
func (o *Observer) Configure(publishers []publish.Settings) {
	var settings *block
	for _, p := range publishers {
		if b, ok := p.Block.(*block); ok {
			settings = b
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if settings != nil && o.settings != nil && *settings == *o.settings {
		return
	}
	o.stop()
	if o.settings, o.warnings = settings, nil; settings == nil {
		o.node, o.err, o.answered = nil, nil, nil
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	answered, answer := context.WithTimeout(ctx, firstAnswerWait)
	o.stop, o.answered = stop, answered
	go func() {
		defer answer()
		nomad{settings: *settings}.follow(ctx, func(node *nomadapi.Node, err error) {
			o.update(ctx, func() bool {
				differs := node != nil || o.err == nil || o.err.Error() != err.Error()
				if o.node, o.err = node, err; differs && err != nil {
					o.log.Debug("cannot read the node", "error", err.Error())
				}
				return differs
			})
			answer()
		})
	}()
	go o.followNetworks(ctx)
	if settings.Daemon != "" {
		go o.signalForNetworks(ctx, settings.Daemon)
	}
}

// Close stops following, and sends no more signals.
func (o *Observer) Close() { o.Configure(nil) }

// update makes a change unless ctx has ended, and passes it on if it made a difference.
func (o *Observer) update(ctx context.Context, change func() (differs bool)) {
	o.mu.Lock()
	differs := ctx.Err() == nil && change()
	if differs {
		o.changed.Broadcast()
	}
	o.mu.Unlock()
	if differs {
		o.refresh()
	}
}

// followNetworks has the facts follow the networks that whorl sees.
func (o *Observer) followNetworks(ctx context.Context) {
	var last map[string]bool
	for {
		snapshot, changed := o.store.Watch()
		if networks := cniNetworks(snapshot.Attributes); !maps.Equal(networks, last) {
			last = networks
			o.refresh()
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// Fingerprint answers from memory. A Nomad that does not answer is no error here, since
// the publisher reports that.
func (o *Observer) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	o.mu.Lock()
	answered := o.answered
	o.mu.Unlock()
	if answered != nil {
		select {
		case <-answered.Done():
		case <-ctx.Done():
			return fingerprint.Result{}, ctx.Err()
		}
	}
	networks := cniNetworks(o.store.Node().Attributes)

	o.mu.Lock()
	defer o.mu.Unlock()
	if o.node != nil {
		return fingerprint.Result{Facts: nodeFacts(o.node, networks), Warnings: slices.Clone(o.warnings)}, nil
	}
	result := fingerprint.Result{Unknown: []string{Name + "."}}
	if _, missing := errors.AsType[cordon.MissingRight](o.err); missing && o.settings.Daemon != "" {
		result.Warnings = []string{"cannot tell which networks Nomad lacks: " + o.err.Error()}
	}
	return result, nil
}

func nodeFacts(node *nomadapi.Node, networks map[string]bool) map[string]string {
	facts := map[string]string{"nomad.eligible": strconv.FormatBool(isEligible(node))}
	if version := node.Attributes["nomad.version"]; version != "" {
		facts["nomad.version"] = version
	}
	for name := range networks {
		facts["nomad.network."+name+".loaded"] = "false"
	}
	for name := range loadedNetworks(node) {
		facts["nomad.network."+name+".loaded"] = "true"
	}
	for name, driver := range node.Drivers {
		if driver != nil {
			facts["nomad.driver."+name+".healthy"] = strconv.FormatBool(driver.Detected && driver.Healthy)
		}
	}
	return facts
}

// cniNetworks says whether each network that whorl sees is ready.
func cniNetworks(facts map[string]string) map[string]bool {
	networks := map[string]bool{}
	for key, value := range facts {
		if rest, ok := strings.CutPrefix(key, "cni.network."); ok {
			if name, ok := strings.CutSuffix(rest, ".ready"); ok {
				networks[name] = value == "true"
			}
		}
	}
	return networks
}

func loadedNetworks(node *nomadapi.Node) map[string]bool {
	loaded := map[string]bool{}
	if node.NodeResources == nil {
		return loaded
	}
	for _, network := range node.NodeResources.Networks {
		if network != nil && strings.HasPrefix(network.Mode, "cni/") {
			loaded[strings.TrimPrefix(network.Mode, "cni/")] = true
		}
	}
	return loaded
}
