package watch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

func openRouteEvents() (int, error) {
	return openNetlink(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK, unix.RTNLGRP_NEXTHOP,
		unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR,
		unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE,
		// Policy rules and ignore_routes_with_linkdown change which route counts.
		unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV6_RULE,
		unix.RTNLGRP_IPV4_NETCONF, unix.RTNLGRP_IPV6_NETCONF)
}

func openUevents() (int, error) {
	const fromKernel = 1 // group 2 is udev's copy
	return openNetlink(unix.NETLINK_KOBJECT_UEVENT, fromKernel)
}

// openNetlink takes groups from 1 to 32. The kernel ignores one that it does not have.
func openNetlink(protocol int, groups ...int) (int, error) {
	var mask uint32
	for _, group := range groups {
		mask |= 1 << (group - 1)
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return 0, err
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: mask}); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

func (w *Watcher) onNetwork(message []byte, b *batch) {
	for name, t := range w.targets {
		if t.hints.Network {
			t.noteKernel(linkOf(message))
			b.concerned[name] = true
		}
	}
}

// linkOf returns the index in an event about a link or an address, or 0. The kernel sends each
// event in a datagram of its own.
func linkOf(message []byte) int {
	const typeAt, indexAt = 4, unix.SizeofNlMsghdr + 4
	if len(message) < indexAt+4 {
		return 0
	}
	switch binary.NativeEndian.Uint16(message[typeAt:]) {
	case unix.RTM_NEWLINK, unix.RTM_DELLINK, unix.RTM_NEWADDR, unix.RTM_DELADDR:
		return int(binary.NativeEndian.Uint32(message[indexAt:]))
	}
	return 0
}

func (w *Watcher) onUevent(message []byte, b *batch) {
	_, rest, _ := bytes.Cut(message, []byte("\x00SUBSYSTEM="))
	subsystem, _, _ := bytes.Cut(rest, []byte{0})
	for name, t := range w.targets {
		if slices.Contains(t.hints.Subsystems, string(subsystem)) {
			t.noteKernel(0)
			b.concerned[name] = true
		}
	}
}
