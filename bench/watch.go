package main

import (
	"os"
	"path/filepath"
	"time"

	"github.com/vishvananda/netlink"
)

const watchSamples = 30

func measureWatch(b *bench) error {
	reloads, err := b.timeReloads()
	if err != nil {
		return err
	}
	s, err := b.newSite(usualNetworks)
	if err != nil {
		return err
	}
	if err := addLinks(0, 2); err != nil {
		return err
	}
	w, err := b.startWhorl(s, "whorl", defaults)
	if err != nil {
		return err
	}
	defer w.close()

	b.printf("\nNomad sees none of these without a signal, so its column is its time after SIGHUP.\n")
	b.comparisonTable(timeColumns)
	for _, row := range []struct {
		measure string
		sample  func() (time.Duration, error)
	}{
		{"File written in place to visible", func() (time.Duration, error) { return timeWrite(w, s) }},
		{"File renamed into place to visible", func() (time.Duration, error) { return timeRename(w, s) }},
		{"Link down to visible", func() (time.Duration, error) { return timeLinkDown(w) }},
	} {
		took, err := repeat(watchSamples, row.sample)
		if err != nil {
			return err
		}
		b.compare(row.measure, comparison{took, reloads.nomad}, 5)
	}
	return removeLinks()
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
	took, err := w.timeChange(linkFact(0, "up", "false"), func() error { return netlink.LinkSetDown(link) })
	if err != nil {
		return 0, err
	}
	_, err = w.timeChange(linkFact(0, "up", "true"), func() error { return netlink.LinkSetUp(link) })
	return took, err
}
