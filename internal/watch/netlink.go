package watch

import (
	"bytes"
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

func openRouteEvents() (int, error) {
	const nextHops = 1 << (unix.RTNLGRP_NEXTHOP - 1) // it has no RTMGRP name
	return openNetlink(unix.NETLINK_ROUTE,
		unix.RTMGRP_LINK|unix.RTMGRP_IPV4_IFADDR|unix.RTMGRP_IPV6_IFADDR|unix.RTMGRP_IPV4_ROUTE|unix.RTMGRP_IPV6_ROUTE|nextHops)
}

func openUevents() (int, error) {
	const fromKernel = 1 // group 2 is udev's copy
	return openNetlink(unix.NETLINK_KOBJECT_UEVENT, fromKernel)
}

func openNetlink(protocol int, groups uint32) (int, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return 0, err
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

func (w *Watcher) onNetwork(_ []byte, b *batch) {
	for name, t := range w.targets {
		if t.hints.Network {
			b.concerned[name] = false
		}
	}
}

func (w *Watcher) onUevent(message []byte, b *batch) {
	_, rest, _ := bytes.Cut(message, []byte("\x00SUBSYSTEM="))
	subsystem, _, _ := bytes.Cut(rest, []byte{0})
	for name, t := range w.targets {
		if slices.Contains(t.hints.Subsystems, string(subsystem)) {
			b.concerned[name] = false
		}
	}
}
