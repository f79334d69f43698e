package imexpeers

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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

// layout needs the lock held. If there is none, it may say what stands in the way.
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
	switch {
	case g.prefix == "":
		return layout{}, "this node is in no NVLink clique yet; wait for the fabric, or set imex.clique"
	case g.prefix != c.state.Group:
		return layout{}, ""
	case !g.seen && g.lost != "" && len(c.state.Written.Addresses) == len(l.Addresses):
		return c.state.Written, "" // a start while etcd is away
	}
	for slot, holder := range g.holders[:min(len(g.holders), len(l.Addresses))] {
		l.Addresses[slot] = g.live[holder].Address
		// Its daemon may well be running. After a move, what was written is the old group's.
		if last := c.state.Written.Addresses; g.unreadable[holder] != "" && slot < len(last) && (c.current || c.resuming) {
			l.Addresses[slot] = last[slot]
		}
	}
	l.Own = -1
	if last := c.state.Written; identity.Name != "" {
		l.Own = slices.Index(g.holders, identity.Name)
	} else if last.Addresses != nil && slices.Index(l.Addresses, c.address) == last.Own {
		l.Own = last.Own // a restart has yet to adopt the lease that holds it
	}
	if l.Own < 0 || l.Own >= len(l.Addresses) || l.Addresses[l.Own] == "" {
		return layout{}, "this node has no slot yet"
	}
	return l, ""
}

func (c *Controller) write(_ context.Context, p plan) error {
	if p.layout.Addresses == nil {
		return nil
	}
	if err := c.writeFiles(p); err != nil {
		return err
	}
	c.daemons.Admit(p.settings.Daemon)
	return nil
}

// writeFiles holds the lock throughout, so that the daemon is not told half way.
func (c *Controller) writeFiles(p plan) error {
	c.mu.Lock()
	defer c.mu.Unlock()

	nodes := nodesFile(p)
	heldNodes, err := readIfThere(p.settings.NodesFile)
	if err != nil {
		return err
	}
	var hosts, heldHosts string
	gained := false
	if p.settings.Mode == "dns" {
		if heldHosts, err = readIfThere(p.settings.HostsFile); err != nil {
			return err
		}
		hosts, gained = withBlock(heldHosts, p.layout.Addresses)
	}
	moved := c.state.Written.Addresses != nil && c.state.Written.Own != p.layout.Own
	if nodes == heldNodes && hosts == heldHosts && reflect.DeepEqual(c.state.Written, p.layout) {
		if !c.current {
			c.current = true
			c.notifier.Broadcast() // the last run may have left a notice pending
		}
		return nil
	}

	// The pending notice is saved before the write in case of a crash, and again after it,
	// since only a process started after that is sure to have the new files.
	markPending := func() {
		if gained {
			c.state.SignalPending = time.Now()
		}
		if moved || nodes != heldNodes {
			c.state.RestartPending = time.Now()
		}
		c.save()
	}
	before := c.state
	markPending()
	if err := overwrite(p.settings.HostsFile, heldHosts, hosts); err != nil {
		c.state = before
		return err
	}
	if err := overwrite(p.settings.NodesFile, heldNodes, nodes); err != nil {
		c.state.RestartPending = before.RestartPending
		return err
	}
	c.state.Written, c.current = p.layout, true
	markPending()
	c.log.Info("peers written", "slot", p.layout.Own, "peers", strings.Join(p.layout.occupied(), ","))
	return nil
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

func readIfThere(path string) (string, error) {
	data, err := files.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return string(data), err
}

// overwrite keeps the file's inode, because a bind mount, such as a container's
// /etc/hosts, cannot be renamed over.
func overwrite(path, held, content string) error {
	if content == held {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	// The file is never empty or cut short. It grows by blank lines first, so that a
	// full disk stops this before anything is changed, and shrinks last.
	blank := func(n int) string { return strings.Repeat("\n", max(0, n)) }
	if _, err := file.WriteAt([]byte(blank(len(content)-len(held))), int64(len(held))); err != nil {
		return errors.Join(err, file.Truncate(int64(len(held))))
	}
	if _, err := file.WriteAt([]byte(content+blank(len(held)-len(content))), 0); err != nil {
		return err
	}
	return errors.Join(file.Truncate(int64(len(content))), file.Sync())
}
