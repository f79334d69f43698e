package watch

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/vishvananda/netlink/nl"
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
			w.read("netlink", s, w.onEthtool)
		}
		return nil
	})
}

// onEthtool names no link, since a speed passes to the bonds and VLANs on top of it.
func (w *Watcher) onEthtool(_ []byte, b *batch) {
	for name, t := range w.targets {
		if t.hints.Network {
			t.forgetChanges()
			b.concerned[name] = true
		}
	}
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
// netlink.GenlFamilyList would send two bytes from beyond its header's memory.
func ethtoolGroup() (int, error) {
	request := nl.NewNetlinkRequest(unix.GENL_ID_CTRL, unix.NLM_F_DUMP)
	request.AddRawData([]byte{unix.CTRL_CMD_GETFAMILY, nl.GENL_CTRL_VERSION, 0, 0})
	families, err := request.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil {
		return 0, err
	}
	for _, message := range families {
		family := attributes(message[min(unix.GENL_HDRLEN, len(message)):])
		if unix.ByteSliceToString(family[unix.CTRL_ATTR_FAMILY_NAME]) != unix.ETHTOOL_GENL_NAME {
			continue
		}
		for _, nested := range attributes(family[unix.CTRL_ATTR_MCAST_GROUPS]) {
			group := attributes(nested)
			if id := group[unix.CTRL_ATTR_MCAST_GRP_ID]; len(id) == 4 && unix.ByteSliceToString(group[unix.CTRL_ATTR_MCAST_GRP_NAME]) == unix.ETHTOOL_MCGRP_MONITOR_NAME {
				return int(binary.NativeEndian.Uint32(id)), nil
			}
		}
	}
	return 0, errNoEthtool
}

// attributes returns netlink's by type, and none of bytes that are malformed.
func attributes(data []byte) map[uint16][]byte {
	parsed, _ := nl.ParseRouteAttr(data)
	byType := map[uint16][]byte{}
	for _, attribute := range parsed {
		byType[attribute.Attr.Type&nl.NLA_TYPE_MASK] = attribute.Value
	}
	return byType
}
