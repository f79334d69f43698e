package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/retry"
)

// apply takes the name if it is free, and brings the record up to date.
func (m *Member) apply(ctx context.Context, want wanted) error {
	m.applying.Lock()
	defer m.applying.Unlock()
	return m.applyLocked(ctx, want)
}

func (m *Member) applyLocked(ctx context.Context, want wanted) error {
	if m.leaseRemoved.Swap(false) {
		m.leases.write()
	}
	if err := m.leaveOtherName(ctx, want.Name); err != nil {
		return err
	}
	for {
		holder, entry, err := kv.Read[Record](ctx, m.kv, nodeKey(want.Name))
		if entry.Revision != 0 && !m.leases.owns(entry.Lease) {
			m.dropIdentity(m.leases.Lease)
			if err == nil {
				err = nameTakenError{nameTaken(holder)}
			}
		}
		if err != nil {
			return err
		}
		lease, err := m.liveLease(ctx, want.Name, entry)
		if err != nil {
			return err
		}
		op, tooLarge := want.replacing(holder).put(lease)
		current, err := m.write(ctx, want, entry, op)
		if err != nil {
			return err
		}
		if current {
			m.setIdentity(Identity{want.Name, lease})
			return tooLarge
		}
	}
}

// leaveOtherName ends the lease of a former name, which deletes the keys on it.
func (m *Member) leaveOtherName(ctx context.Context, name string) error {
	former := m.leases.savedLease
	if former.Lease == 0 || former.Name == name {
		return nil
	}
	m.dropIdentity(former.Lease)
	if err := m.kv.Revoke(ctx, former.Lease); err != nil {
		return err
	}
	m.leases.savedLease = savedLease{}
	return nil
}

// liveLease returns the lease that this node has, or failing that a new one.
func (m *Member) liveLease(ctx context.Context, name string, entry kv.Entry) (kv.Lease, error) {
	if lease := m.leases.usable(); lease != 0 {
		if identity, _ := m.Identity(); identity.Lease == lease && entry.Lease == lease {
			return lease, nil
		}
		// After a restart the lease may be about to expire.
		if err := m.kv.Renew(ctx, lease); !errors.Is(err, kv.ErrLeaseExpired) {
			return lease, err
		}
		m.noteExpiry(lease)
	}
	lease, err := m.kv.Grant(ctx, m.leases.ttl)
	if err == nil {
		m.leases.save(name, lease, entry.Lease)
	}
	return lease, err
}

// noteExpiry is for whichever finds out first: a renewal, or a check of the record.
func (m *Member) noteExpiry(lease kv.Lease) {
	if identity, _ := m.Identity(); identity.Lease == lease {
		m.log.Warn("the lease expired; joining the fleet again")
	}
	m.dropIdentity(lease)
}

type nameTakenError struct{ error }

// NameTaken returns the error of the last try to join, if it was that another machine holds the name.
func (m *Member) NameTaken() error {
	if taken, is := errors.AsType[nameTakenError](m.loop.Status().Err); is {
		return taken
	}
	return nil
}

func nameTaken(holder Record) error {
	where := strings.TrimSpace(holder.Facts["unique.hostname"] + " " + holder.Facts["unique.network.ip-address"])
	if where != "" {
		where = " (" + where + ")"
	}
	return fmt.Errorf("the name %q is held by another machine%s; give this one its own name. If that was this machine, with a state_dir since lost, it joins when the old lease expires", holder.Name, where)
}

// keepLease renews three times in each TTL, so that the lease survives two failed renewals. It is
// also the health check: it triggers the loop whenever one of the two fails and the other does not.
func (m *Member) keepLease(ctx context.Context, ttl time.Duration) {
	period := ttl / 3
	backoff := retry.Backoff{First: 100 * time.Millisecond, Max: period}
	for wait := period; retry.Sleep(ctx, wait); {
		identity, _ := m.Identity()
		var err error
		if identity.Lease != 0 {
			attempt, cancel := context.WithTimeout(ctx, period)
			err = m.kv.Renew(attempt, identity.Lease)
			cancel()
		}
		expired := errors.Is(err, kv.ErrLeaseExpired)
		if err == nil || expired {
			m.noteAnswer()
		}
		if expired {
			m.noteExpiry(identity.Lease)
		}
		if expired || (err == nil) != (m.loop.Status().Err == nil) {
			m.loop.Trigger()
		}
		if wait = period; err == nil {
			backoff.Reset()
		} else {
			wait = backoff.Next()
		}
	}
}
