package imexpeers

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// When all nodes are cut off from etcd, all their leases expire, and they join again one by one.
// To follow that would restart each daemon several times, with lists that were never true.
// So a node that had an outage itself takes a missing peer as late, not as gone.
// Everything in this file needs the lock held.

// minRejoinTime is how long a node can take to give up a dead connection, however short its lease.
const minRejoinTime = 15 * time.Second

// noteGap looks at the next content of the group for signs of an outage: a watch that had to
// start again, a restart of whorl, or the loss of this node's own record.
func (c *Controller) noteGap(next group) {
	last := c.group
	restarted := !last.seen && c.state.Written.Addresses != nil
	if last.lost != "" || restarted || last.hasAddress(c.address) && !next.hasAddress(c.address) {
		c.lastGap = time.Now()
	}
}

// rejoinTimeLeft also asks the member, since a watch can outlast an outage and then report
// other nodes' leases as expired before this node's.
func (c *Controller) rejoinTimeLeft() time.Duration {
	if c.group.lost != "" {
		return c.rejoinTime
	}
	return c.rejoinTime - min(time.Since(c.lastGap), time.Since(c.fleet.LastOutage()))
}

// keepMissing fills empty slots with their last addresses while peers may yet join again,
// and reports whether this node's own slot is one of them.
func (c *Controller) keepMissing(addresses []string) (own bool) {
	// After a move to another group, the written addresses are the old group's.
	if !c.current && !c.resuming || c.rejoinTimeLeft() <= 0 {
		return false
	}
	last := c.state.Written
	for slot, address := range last.Addresses[:min(len(last.Addresses), len(addresses))] {
		if address != "" && addresses[slot] == "" && !slices.Contains(addresses, address) {
			addresses[slot], own = address, own || slot == last.Own
		}
	}
	return own
}

func (c *Controller) rejoinWarning(l layout) string {
	missing := slices.DeleteFunc(l.occupied(), c.group.hasAddress)
	if len(missing) == 0 || !c.group.seen || c.group.lost != "" || c.rejoinTimeLeft() <= 0 {
		return ""
	}
	return fmt.Sprintf("keeping the peers %s for up to %s, since they may yet join the fleet again", strings.Join(missing, ", "), c.rejoinTime)
}

func (g group) hasAddress(address string) bool {
	for _, record := range g.live {
		if record.Address == address {
			return true
		}
	}
	return false
}
