package main

import (
	"fmt"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
)

const (
	largeSamples = 21
	largeCount   = 1000
	smallCount   = 10
	// prefixLimit is how many times longer a prefix reader may wait with largeCount than with smallCount.
	prefixLimit = 3
)

// A subject is an agent among many networks or links, and a change to one of them.
type subject struct {
	agent  *whorl
	site   *site
	change siteChange
	close  func()
}

func measureNetworks(b *bench) error {
	return b.compareLarge("networks", "cni.network."+newNamePrefix, 0.25, func(start starter, count int) (subject, error) {
		s, err := b.newSite(count)
		if err != nil {
			return subject{}, err
		}
		w, err := start(s, "agent", defaults)
		return subject{w, s, timeRename, w.close}, err
	})
}

// measureLinks gives each agent a network namespace, so that a change wakes only the one that is timed.
func measureLinks(b *bench) error {
	return b.compareLarge("links", linkFact("", "").key, 0.4, func(start starter, count int) (subject, error) {
		s, err := b.newSite(usualNetworks)
		if err != nil {
			return subject{}, err
		}
		ns, err := newNamespace()
		if err != nil {
			return subject{}, err
		}
		var w *whorl
		var links *netlink.Handle
		err = ns.run(func() (err error) {
			if err = addLinks(0, count); err != nil {
				return err
			}
			if links, err = netlink.NewHandle(syscall.NETLINK_ROUTE); err != nil {
				return err
			}
			w, err = start(s, "agent", defaults)
			return err
		})
		change := func(w *whorl, _ *site) (time.Duration, error) { return timeMTUChange(w, links) }
		return subject{w, s, change, func() {
			w.close()
			links.Close()
			// The kernel would remove them in the background, during the next section.
			_ = ns.run(removeLinks)
			ns.close()
		}}, err
	})
}

func (b *bench) compareLarge(what, prefix string, limit float64, newSubject func(starter, int) (subject, error)) error {
	large, err := newSubject(b.startWhorl, largeCount)
	if err != nil {
		return err
	}
	defer large.close()
	small, err := newSubject(b.startWhorl, smallCount)
	if err != nil {
		return err
	}
	defer small.close()

	turns := []timing{large.agent.turn(large.site, large.change)}
	for _, s := range []subject{small, large} {
		narrow, err := s.agent.withPrefix(prefix)
		if err != nil {
			return err
		}
		defer narrow.closeReaders()
		turns = append(turns, narrow.turn(s.site, s.change))
	}
	if b.release != "" {
		release, err := newSubject(b.startRelease, largeCount)
		if err != nil {
			return err
		}
		defer release.close()
		turns = append(turns, release.agent.turn(release.site, release.change))
	}
	took, err := takeTurns(largeSamples, turns...)
	if err != nil {
		return err
	}

	measure := fmt.Sprintf("One change among %d %s", largeCount, what)
	b.ratioTable("whorl"+timeColumns, releaseName)
	b.row(b.releaseCells(measure, took[0], optional(took, 3), limit)...)
	b.ratioTable(fmt.Sprint("With ", largeCount, timeColumns), fmt.Sprint("With ", smallCount))
	b.row(b.ratioCells(measure+", for a prefix reader", took[2], took[1], prefixLimit)...)
	return nil
}
