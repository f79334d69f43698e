package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/vishvananda/netlink"
)

// A siteChange changes something that an agent reads, and returns the time until its readers have that.
type siteChange func(*whorl, *site) (time.Duration, error)

func timeHangUp(w *whorl, s *site) (time.Duration, error) {
	name := s.newName()
	if err := writeNetwork(s.file(0), name); err != nil {
		return 0, err
	}
	return w.timeChange(networkReady(name), w.hangUp)
}

func timeWrite(w *whorl, s *site) (time.Duration, error) {
	name := s.newName()
	return w.timeChange(networkReady(name), func() error { return writeNetwork(s.file(0), name) })
}

func timeRename(w *whorl, s *site) (time.Duration, error) {
	name, draft := s.newName(), filepath.Join(s.dir, "draft")
	if err := writeNetwork(draft, name); err != nil {
		return 0, err
	}
	return w.timeChange(networkReady(name), func() error { return os.Rename(draft, s.file(0)) })
}

// timeLinkDown leaves the link up again.
func timeLinkDown(w *whorl) (time.Duration, error) {
	link, err := netlink.LinkByName(linkName(0))
	if err != nil {
		return 0, err
	}
	took, err := w.timeChange(linkFact("up", "false"), func() error { return netlink.LinkSetDown(link) })
	if err != nil {
		return 0, err
	}
	_, err = w.timeChange(linkFact("up", "true"), func() error { return netlink.LinkSetUp(link) })
	return took, err
}

// timeMTUChange changes one fact of one link, at next to no cost to the kernel.
func timeMTUChange(w *whorl, links *netlink.Handle) (time.Duration, error) {
	link, err := links.LinkByName(linkName(0))
	if err != nil {
		return 0, err
	}
	mtu := link.Attrs().MTU + 1
	return w.timeChange(linkFact("mtu", fmt.Sprint(mtu)), func() error { return links.LinkSetMTU(link, mtu) })
}
