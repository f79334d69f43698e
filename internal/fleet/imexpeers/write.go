package imexpeers

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// plan is what the files should say. Without a layout they are left alone.
type plan struct {
	settings *setting.IMEX
	layout   layout
}

func (c *Controller) wantedPlan() (plan, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l, _ := c.layout()
	return plan{c.settings, l}, c.notifier.Wait()
}

// layout needs the lock held. If there is no layout, the string may say why.
func (c *Controller) layout() (layout, string) {
	if c.settings == nil || !c.group.chosen {
		return layout{}, ""
	}
	if c.address == "" {
		return layout{}, "this node has no address; set imex.address or client.network_interface"
	}
	l := layout{Addresses: make([]string, c.settings.Slots)}
	if c.settings.Peers != nil {
		copy(l.Addresses, c.settings.Peers)
		if l.Own = slices.Index(l.Addresses, c.address); l.Own < 0 {
			return layout{}, fmt.Sprintf("this node's address %s is not in imex.peers; add it, or set imex.address", c.address)
		}
		return l, ""
	}

	identity, _ := c.fleet.Identity()
	g := c.group
	switch taken := c.fleet.NameTaken(); {
	case taken != nil:
		return layout{}, "this node has no slot, because it cannot join the fleet: " + taken.Error()
	case g.prefix == "":
		return layout{}, "this node is in no NVLink clique yet; wait for the fabric, or set imex.clique"
	case g.prefix != c.state.Group:
		return layout{}, ""
	case !g.seen && g.lost != "" && len(c.state.Written.Addresses) == len(l.Addresses):
		return c.state.Written, "" // a start while etcd is away
	}
	for slot, holder := range g.holders[:min(len(g.holders), len(l.Addresses))] {
		l.Addresses[slot] = g.live[holder].Address
		// A peer with an unreadable record may still be running, so it keeps its address.
		// After a move to another group, the written addresses are the old group's, and are not used.
		if last := c.state.Written.Addresses; g.unreadable[holder] != "" && slot < len(last) && (c.current || c.resuming) {
			l.Addresses[slot] = last[slot]
		}
	}
	ownKept := c.keepMissing(l.Addresses)
	l.Own = -1
	if last := c.state.Written; ownKept && identity.Name != "" && !slices.Contains(g.holders, identity.Name) {
		l.Own = last.Own // etcd has lost the slot, and this node is about to take it again
	} else if identity.Name != "" {
		l.Own = slices.Index(g.holders, identity.Name)
	} else if last.Addresses != nil && slices.Index(l.Addresses, c.address) == last.Own {
		l.Own = last.Own // a restart has yet to adopt the lease that holds it
	}
	if l.Own < 0 || l.Own >= len(l.Addresses) || l.Addresses[l.Own] == "" {
		return layout{}, "this node has no slot yet"
	}
	return l, ""
}

func (c *Controller) write(ctx context.Context, p plan) error {
	if p.layout.Addresses == nil {
		return nil
	}
	if err := c.writeFiles(ctx, p); err != nil {
		return err
	}
	c.daemons.Admit(p.settings.Daemon)
	return nil
}

// fileChange is what a write means for the daemon.
type fileChange struct {
	hosts, nodes bool // which files differ
	gained       bool // a slot gained or changed its address
}

// writeFiles takes the lock only between its calls on the files, whose mount may not answer.
func (c *Controller) writeFiles(ctx context.Context, p plan) error {
	nodesPath, hostsPath, nodes := p.settings.NodesFile, p.settings.HostsFile, nodesFile(p)
	read := func(path string) (string, error) {
		return files.Guarded(ctx, &c.guard, path, func() (string, error) { return readIfThere(path) })
	}
	heldNodes, err := read(nodesPath)
	if err != nil {
		return err
	}
	change := fileChange{nodes: nodes != heldNodes}
	if p.settings.Mode == "dns" {
		held, err := read(hostsPath)
		if err != nil {
			return err
		}
		hosts, gained := withBlock(held, p.layout.Addresses)
		change.hosts, change.gained = padded(hosts, len(held)) != held, gained
	}

	finish := c.beginWrite(p.layout, change)
	if finish == nil {
		return nil
	}
	if change.hosts {
		err = c.guard.Do(ctx, hostsPath, func() error { return writeHosts(hostsPath, p.layout.Addresses) })
	}
	hostsWritten := err == nil
	if hostsWritten && change.nodes {
		err = c.guard.Do(ctx, nodesPath, func() error { return overwrite(nodesPath, heldNodes, nodes) })
	}
	// A call that is stuck may yet change its file, so that write stays unfinished.
	if err == nil || !errors.Is(err, files.ErrHung) && ctx.Err() == nil {
		finish(hostsWritten, err == nil)
	}
	return err
}

// beginWrite holds back notices until finish is called, so that the daemon is not told half
// way. It returns nil if there is nothing to do.
func (c *Controller) beginWrite(l layout, change fileChange) (finish func(hostsWritten, allWritten bool)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, unfinished := c.state, c.writing
	if change == (fileChange{}) && !unfinished && reflect.DeepEqual(before.Written, l) {
		if !c.current {
			c.current = true
			c.notifier.Broadcast() // the last run may have left a notice pending
		}
		return nil
	}
	moved := before.Written.Addresses != nil && before.Written.Own != l.Own

	// The pending notice is saved before the write in case of a crash, and again after it,
	// since only a process started after that is sure to have the new files.
	markPending := func() {
		if change.gained || unfinished && !before.SignalPending.IsZero() {
			c.state.SignalPending = time.Now()
		}
		if moved || change.nodes || unfinished && !before.RestartPending.IsZero() {
			c.state.RestartPending = time.Now()
		}
		c.save()
	}
	c.writing = true
	markPending()

	return func(hostsWritten, allWritten bool) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.writing = false
		c.notifyLoop.Trigger()
		if !hostsWritten {
			c.state.SignalPending = before.SignalPending
		}
		if !allWritten {
			c.state.RestartPending = before.RestartPending
			return
		}
		c.state.Written, c.current = l, true
		markPending()
		c.log.Info("peers written", "slot", l.Own, "peers", strings.Join(l.occupied(), ","))
	}
}

func nodesFile(p plan) string {
	lines := p.layout.occupied()
	if p.settings.Mode == "dns" {
		lines = make([]string, len(p.layout.Addresses))
		for slot := range lines {
			lines[slot] = slotName(slot)
		}
	}
	return strings.Join(lines, "\n") + "\n"
}
