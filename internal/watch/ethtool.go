package watch

import (
	"context"
	"errors"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A link's speed can be set with no rtnetlink message. ethtool's generic netlink family announces it.

var errNoEthtool = errors.New("the kernel has no ethtool family") // before Linux 5.6

// watchEthtool starts the stream of ethtool's events. The watcher's lock is not held, and
// the wait is bounded, since a slow driver can hold generic netlink's lock for minutes.
func (w *Watcher) watchEthtool(ctx context.Context) {
	_ = w.walks.Do(ctx, "ethtool", func() error {
		s, err := openStream(openEthtoolEvents, unix.POLLIN)
		w.mu.Lock()
		defer w.mu.Unlock()
		switch {
		case errors.Is(err, errNoEthtool):
			w.noEthtool = true
		case err != nil:
			w.warnOnce("cannot get ethtool events, so a link's speed may wait for the poll", err)
		case w.ethtool != nil || w.closed:
			s.closeDescriptors()
		default:
			w.ethtool = s
			w.read("netlink", s, w.onNetwork)
		}
		return nil
	})
}

func openEthtoolEvents() (int, error) {
	group, err := ethtoolGroup()
	if err != nil {
		return 0, err
	}
	fd, err := openNetlink(unix.NETLINK_GENERIC)
	if err != nil {
		return 0, err
	}
	// Its number may be too high for bind's mask.
	if err := unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, group); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

// ethtoolGroup lists every family, because asking for a missing one by name runs modprobe.
func ethtoolGroup() (int, error) {
	families, err := netlink.GenlFamilyList()
	if err != nil {
		return 0, err
	}
	for _, family := range families {
		for _, group := range family.Groups {
			if family.Name == unix.ETHTOOL_GENL_NAME && group.Name == unix.ETHTOOL_MCGRP_MONITOR_NAME {
				return int(group.ID), nil
			}
		}
	}
	return 0, errNoEthtool
}
