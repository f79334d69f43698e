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

type presence struct {
	Address string `json:"address"`
	Slots   int    `json:"slots"`
}

// group is the last that was seen of one.
type group struct {
	chosen  bool
	prefix  string // "" for none
	seen    bool
	lost    string // why it cannot be followed just now
	holders []string
	live    map[string]presence
	// unreadable says, by name, why a member is missing from live.
	unreadable map[string]string
}

func livePath(prefix, name string) string { return prefix + liveKey + url.PathEscape(name) }

// groupPrefix keeps the last group while the clique is unknown, as it is when the
// fabric retrains.
func (k *Controller) groupPrefix(node *client.Node) string {
	if k.settings == nil || k.settings.Peers != nil {
		return ""
	}
	domain := root + url.PathEscape(k.settings.Domain) + "/"
	if clique := cmp.Or(k.settings.Clique, node.Attributes["imex.clique"]); clique != "" {
		return domain + url.PathEscape(clique) + "/"
	}
	if strings.HasPrefix(k.state.Group, domain) {
		return k.state.Group
	}
	return ""
}

func (k *Controller) mirror(ctx context.Context, prefix string) context.CancelFunc {
	ctx, stop := context.WithCancel(ctx)
	if prefix == "" {
		return stop
	}
	update := func(change func(*group)) {
		k.mu.Lock()
		if ctx.Err() == nil {
			change(&k.group)
			k.moved.Broadcast()
		}
		k.mu.Unlock()
		k.changed()
	}
	lost := func(err error) { update(func(g *group) { g.lost = "keeping the last peers: " + err.Error() }) }
	k.workers.Go(func() {
		kv.Mirror(ctx, k.fleet.KV(), prefix, func(entries []kv.Entry) {
			if seen, err := decodeGroup(prefix, entries); err != nil {
				lost(err)
			} else {
				update(func(g *group) { *g = seen })
			}
		}, lost)
	})
	return stop
}

// decodeGroup fails only for the slots, without which no address has a place.
func decodeGroup(prefix string, entries []kv.Entry) (g group, err error) {
	g = group{chosen: true, prefix: prefix, seen: true, live: map[string]presence{}, unreadable: map[string]string{}}
	for _, entry := range entries {
		if escaped, isLive := strings.CutPrefix(entry.Key, prefix+liveKey); isLive {
			name, _ := url.PathUnescape(escaped)
			if shown, err := kv.Decode[presence](entry); err != nil {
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

// seat is the place that this node wants in the fleet.
type seat struct {
	known    bool
	identity fleet.Identity
	prefix   string
	presence presence
	// unseated is the group as last seen, if that shows this node missing or out of
	// date. So a change there wakes a node that waits for a slot, and no other.
	unseated *group
}

func (k *Controller) wantedSeat() (seat, <-chan struct{}) {
	identity, _ := k.fleet.Identity()
	k.mu.Lock()
	defer k.mu.Unlock()
	s := seat{known: k.group.chosen && identity.Lease != 0, identity: identity, prefix: k.group.prefix}
	if s.prefix != "" && k.settings != nil {
		s.presence = presence{k.address, k.settings.Slots}
		if g := k.group; g.seen && (!slices.Contains(g.holders, identity.Name) || g.live[identity.Name] != s.presence) {
			s.unseated = &g
		}
	}
	return s, k.moved.Wait()
}

func (k *Controller) claim(ctx context.Context, s seat) error {
	if !s.known {
		return nil
	}
	k.mu.Lock()
	previous, preferred := k.state.Group, k.state.Written.Own
	k.mu.Unlock()
	if previous != s.prefix {
		if previous != "" {
			if _, err := vacate(ctx, k.fleet.KV(), previous, s.identity.Name); err != nil {
				return err
			}
		}
		// Saved before the claim, or a crash could leave a slot that nobody gives up.
		k.mu.Lock()
		k.state.Group, preferred = s.prefix, 0
		if s.prefix != "" { // a static list may have been written already
			k.current, k.resuming = false, false
			k.writes.Trigger() // the new group's layout may equal the old one's
		}
		k.save()
		k.mu.Unlock()
	}
	if s.prefix == "" || s.presence.Address == "" {
		return nil
	}
	for {
		if done, err := trySeat(ctx, k.fleet.KV(), s, preferred); done || err != nil {
			return err
		}
	}
}

// trySeat reports false if another node got in between.
func trySeat(ctx context.Context, store kv.Store, s seat, preferred int) (bool, error) {
	name := s.identity.Name
	holders, table, err := kv.Read[[]string](ctx, store, s.prefix+slotsKey)
	if err != nil {
		return false, err
	}
	shown, live, err := kv.Read[presence](ctx, store, livePath(s.prefix, name))
	if err != nil {
		return false, err
	}

	guards, ops := []kv.Guard{table.Unchanged()}, []kv.Op(nil)
	if slot := slices.Index(holders, name); slot < 0 || slot >= s.presence.Slots {
		if slot >= 0 {
			holders[slot] = ""
		}
		holders = append(holders, make([]string, max(0, s.presence.Slots-len(holders)))...)
		if slot, err = freeSlot(ctx, store, holders[:s.presence.Slots], preferred); err != nil {
			return false, err
		}
		if holders[slot] != "" {
			guards = append(guards, fleet.Absent(holders[slot]))
		}
		holders[slot] = name
		ops = append(ops, kv.Put(table.Key, holders, 0))
	}
	if shown != s.presence || live.Lease != s.identity.Lease {
		ops = append(ops, kv.Put(live.Key, s.presence, s.identity.Lease))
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

// vacate reports whether the node had a slot.
func vacate(ctx context.Context, store kv.Store, prefix, name string, guards ...kv.Guard) (bool, error) {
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
		had, err := vacate(ctx, store, strings.TrimSuffix(entry.Key, slotsKey), name, fleet.Absent(name))
		if err != nil {
			return freed, err
		}
		if domain, _ := url.PathUnescape(parts[1]); had {
			freed = append(freed, fmt.Sprintf("its slot in IMEX domain %q", domain))
		}
	}
	return freed, nil
}
