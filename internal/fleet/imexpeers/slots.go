package imexpeers

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// A group is one domain and clique. Its members watch its prefix and nothing else:
//
//	imex/<domain>/<clique>/slots        the names of the holders, by slot; no lease
//	imex/<domain>/<clique>/live/<name>  a holder's address, on its lease
const (
	root     = "imex/"
	slotsKey = "slots"
	liveKey  = "live/"
)

type liveRecord struct {
	Address string `json:"address"`
	Slots   int    `json:"slots"`
}

// group is the last known content of a group's keys.
type group struct {
	chosen  bool
	prefix  string // "" for none
	seen    bool
	lost    string // why it cannot be followed just now
	holders []string
	live    map[string]liveRecord
	// unreadable says, by name, why a member is missing from live.
	unreadable map[string]string
}

func livePath(prefix, name string) string { return prefix + liveKey + url.PathEscape(name) }

// groupPrefix keeps the last group while the clique is unknown, as it is when the
// fabric retrains.
func (c *Controller) groupPrefix(node *client.Node) string {
	if c.settings == nil || c.settings.Peers != nil {
		return ""
	}
	domain := root + url.PathEscape(c.settings.Domain) + "/"
	if clique := cmp.Or(c.settings.Clique, node.Attributes["imex.clique"]); clique != "" {
		return domain + url.PathEscape(clique) + "/"
	}
	if strings.HasPrefix(c.state.Group, domain) {
		return c.state.Group
	}
	return ""
}

func (c *Controller) mirror(ctx context.Context, prefix string) context.CancelFunc {
	ctx, stop := context.WithCancel(ctx)
	if prefix == "" {
		return stop
	}
	update := func(change func(*group)) {
		c.mu.Lock()
		if ctx.Err() == nil {
			change(&c.group)
			c.notifier.Broadcast()
		}
		c.mu.Unlock()
		c.changed()
	}
	lost := func(err error) { update(func(g *group) { g.lost = "keeping the last peers: " + err.Error() }) }
	c.workers.Go(func() {
		kv.Mirror(ctx, c.fleet.KV(), prefix, func(entries []kv.Entry) {
			if seen, err := decodeGroup(prefix, entries); err != nil {
				lost(err)
			} else {
				update(func(g *group) {
					c.noteGap(seen)
					*g = seen
				})
			}
		}, lost)
	})
	return stop
}

// decodeGroup fails only for the slots, without which the addresses have no order.
func decodeGroup(prefix string, entries []kv.Entry) (g group, err error) {
	g = group{chosen: true, prefix: prefix, seen: true, live: map[string]liveRecord{}, unreadable: map[string]string{}}
	for _, entry := range entries {
		if escaped, isLive := strings.CutPrefix(entry.Key, prefix+liveKey); isLive {
			name, _ := url.PathUnescape(escaped)
			if shown, err := kv.Decode[liveRecord](entry); err != nil {
				g.unreadable[name] = err.Error()
			} else {
				g.live[name] = shown
			}
		} else if entry.Key == prefix+slotsKey {
			if g.holders, err = kv.Decode[[]string](entry); err != nil {
				return g, err
			}
		}
	}
	return g, nil
}

func (g group) warnings(slots int) []string {
	warnings := []string{g.lost, g.disagreement(slots)}
	byAddress := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(g.live)) {
		address := g.live[name].Address
		if other, taken := byAddress[address]; taken && address != "" {
			warnings = append(warnings, fmt.Sprintf("nodes %q and %q both have the address %s; set address in the imex block of one", other, name, address))
		}
		byAddress[address] = name
	}
	for _, name := range slices.Sorted(maps.Keys(g.unreadable)) {
		warnings = append(warnings, fmt.Sprintf("keeping the last address, if any, of node %q: %s", name, g.unreadable[name]))
	}
	return warnings
}

func (g group) disagreement(slots int) string {
	for _, name := range slices.Sorted(maps.Keys(g.live)) {
		if theirs := g.live[name].Slots; theirs != slots {
			return fmt.Sprintf("node %q has %d slots and this one %d, so their daemons will refuse each other; set the same on both", name, theirs, slots)
		}
	}
	return ""
}

// assignment is the slot and live record that this node wants in its group.
type assignment struct {
	known      bool
	identity   fleet.Identity
	prefix     string
	liveRecord liveRecord
	// unassigned is the group as last seen, if that shows this node missing or out of
	// date. So a change there wakes a node that waits for a slot, and no other.
	unassigned *group
}

func (c *Controller) wantedAssignment() (assignment, <-chan struct{}) {
	identity, _ := c.fleet.Identity()
	c.mu.Lock()
	defer c.mu.Unlock()
	s := assignment{known: c.group.chosen && identity.Lease != 0, identity: identity, prefix: c.group.prefix}
	if s.prefix != "" && c.settings != nil {
		s.liveRecord = liveRecord{c.address, c.settings.Slots}
		if g := c.group; g.seen && (!slices.Contains(g.holders, identity.Name) || g.live[identity.Name] != s.liveRecord) {
			s.unassigned = &g
		}
	}
	return s, c.notifier.Wait()
}

func (c *Controller) assign(ctx context.Context, s assignment) error {
	if !s.known {
		return nil
	}
	c.mu.Lock()
	previous, preferred := c.state.Group, c.state.Written.Own
	c.mu.Unlock()
	if previous != s.prefix {
		if previous != "" {
			if _, err := releaseSlot(ctx, c.fleet.KV(), previous, s.identity.Name); err != nil {
				return err
			}
		}
		// Saved before the slot is taken, or a crash could leave a slot that nobody gives up.
		c.mu.Lock()
		c.state.Group, preferred = s.prefix, 0
		if s.prefix != "" { // a static list may have been written already
			c.current, c.resuming = false, false
			c.writeLoop.Trigger() // the new group's layout may equal the old one's
		}
		c.save()
		c.mu.Unlock()
	}
	if s.prefix == "" || s.liveRecord.Address == "" {
		return nil
	}
	for {
		if done, err := tryAssign(ctx, c.fleet.KV(), s, preferred); done || err != nil {
			return err
		}
	}
}

// tryAssign reports false if another node got in between.
func tryAssign(ctx context.Context, store kv.Store, s assignment, preferred int) (bool, error) {
	name := s.identity.Name
	holders, table, err := kv.Read[[]string](ctx, store, s.prefix+slotsKey)
	if err != nil {
		return false, err
	}
	shown, live, err := kv.Read[liveRecord](ctx, store, livePath(s.prefix, name))
	if err != nil {
		return false, err
	}

	guards, ops := []kv.Guard{table.Unchanged()}, []kv.Op(nil)
	if slot := slices.Index(holders, name); slot < 0 || slot >= s.liveRecord.Slots {
		if slot >= 0 {
			holders[slot] = ""
		}
		holders = append(holders, make([]string, max(0, s.liveRecord.Slots-len(holders)))...)
		if slot, err = freeSlot(ctx, store, holders[:s.liveRecord.Slots], preferred); err != nil {
			return false, err
		}
		if holders[slot] != "" {
			guards = append(guards, fleet.Absent(holders[slot]))
		}
		holders[slot] = name
		ops = append(ops, kv.Put(table.Key, holders, 0))
	}
	if shown != s.liveRecord || live.Lease != s.identity.Lease {
		ops = append(ops, kv.Put(live.Key, s.liveRecord, s.identity.Lease))
	}
	if ops == nil {
		return true, nil
	}
	return store.Commit(ctx, guards, ops...)
}

// freeSlot prefers the slot that this node had, in case the table was lost. A dead
// node's is the last resort, since that node may only be rebooting.
func freeSlot(ctx context.Context, store kv.Store, holders []string, preferred int) (int, error) {
	if preferred < len(holders) && holders[preferred] == "" {
		return preferred, nil
	}
	if slot := slices.Index(holders, ""); slot >= 0 {
		return slot, nil
	}
	for slot, holder := range holders {
		if live, err := fleet.IsLive(ctx, store, holder); err != nil || !live {
			return slot, err
		}
	}
	return 0, fmt.Errorf("all %d slots of this domain and clique are held by live nodes; raise imex.slots on every node, or move one to another domain", len(holders))
}

// releaseSlot reports whether the node had a slot.
func releaseSlot(ctx context.Context, store kv.Store, prefix, name string, guards ...kv.Guard) (bool, error) {
	const attempts = 50 // a guard of the caller's may never hold again
	for range attempts {
		holders, table, err := kv.Read[[]string](ctx, store, prefix+slotsKey)
		slot := slices.Index(holders, name)
		if err != nil || slot < 0 {
			return false, err
		}
		holders[slot] = ""
		update := kv.Put(table.Key, holders, 0)
		if strings.Join(holders, "") == "" {
			update = kv.Delete(table.Key)
		}
		if done, err := store.Commit(ctx, append(guards, table.Unchanged()), update, kv.Delete(livePath(prefix, name))); done || err != nil {
			return done, err
		}
	}
	return false, fmt.Errorf("cannot free the slot of node %q, because it is back or its domain keeps changing; try again", name)
}

// Forget frees the slots of a node that has left the fleet, and describes each.
func Forget(ctx context.Context, store kv.Store, name string) ([]string, error) {
	entries, _, err := store.List(ctx, root)
	if err != nil {
		return nil, err
	}
	var freed []string
	for _, entry := range entries {
		parts := strings.Split(entry.Key, "/")
		if holders, _ := kv.Decode[[]string](entry); len(parts) != 4 || !slices.Contains(holders, name) {
			continue
		}
		had, err := releaseSlot(ctx, store, strings.TrimSuffix(entry.Key, slotsKey), name, fleet.Absent(name))
		if err != nil {
			return freed, err
		}
		if domain, _ := url.PathUnescape(parts[1]); had {
			freed = append(freed, fmt.Sprintf("its slot in IMEX domain %q", domain))
		}
	}
	return freed, nil
}
