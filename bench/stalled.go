package main

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	stalledSamples = 21
	// stalledSlack allows for the noise between two medians of about a millisecond.
	stalledSlack = 1.5
)

// measureStalled has two agents take turns. Only one has stalled readers.
func measureStalled(b *bench) error {
	s, err := b.newSite(usualNetworks)
	if err != nil {
		return err
	}
	free, err := b.startWhorl(s, "free", signalsOnly)
	if err != nil {
		return err
	}
	defer free.close()
	withStalled, err := b.startWhorl(s, "stalled", signalsOnly)
	if err != nil {
		return err
	}
	defer withStalled.close()

	stalled, err := stallReaders(withStalled)
	if err != nil {
		return err
	}
	for _, r := range stalled {
		defer r.conn.Close()
	}
	if err := flood(s, free, withStalled); err != nil {
		return err
	}
	before, err := unreadBytes(stalled)
	if err != nil {
		return err
	}

	took := map[*whorl]*samples{free: {}, withStalled: {}}
	for range stalledSamples {
		name := s.newName()
		if err := writeNetwork(s.file(0), name); err != nil {
			return err
		}
		for w, times := range took {
			if err := times.take(func() (time.Duration, error) { return w.timeChange(networkReady(name), w.hangUp) }); err != nil {
				return err
			}
		}
	}
	if after, err := unreadBytes(stalled); err != nil || after != before {
		return errors.Join(err, errors.New("the stalled readers' sockets were not full, so the row would prove nothing"))
	}

	b.ratioTable("With them"+timeColumns, "Without")
	b.row(b.ratioCells("SIGHUP to visible for another reader", *took[withStalled], *took[free], stalledSlack)...)
	return nil
}

// stallReaders returns readers that ask for more than a socket holds, and read none of it.
func stallReaders(w *whorl) ([]*reader, error) {
	follower, errFollower := newReader(w.socket)
	poller, errPoller := newReader(w.socket)
	if err := errors.Join(errFollower, errPoller); err != nil {
		return nil, err
	}
	if err := follower.request("/v1/changes?follow=true"); err != nil {
		return nil, err
	}
	for range 200 {
		if err := poller.request("/v1/node"); err != nil {
			return nil, err
		}
	}
	return []*reader{follower, poller}, nil
}

// flood adds and removes enough networks to fill a follower's socket.
func flood(s *site, agents ...*whorl) error {
	const networks = 1000
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	reload := func() error {
		for _, w := range agents {
			if _, err := w.api.Reload(ctx); err != nil {
				return w.explain(err)
			}
			if err := w.settle(); err != nil {
				return err
			}
		}
		return nil
	}
	if err := errors.Join(s.addNetworks(usualNetworks, networks), reload()); err != nil {
		return err
	}
	for number := usualNetworks; number < networks; number++ {
		if err := os.Remove(s.file(number)); err != nil {
			return err
		}
	}
	return reload()
}

func unreadBytes(readers []*reader) (int, error) {
	total := 0
	for _, r := range readers {
		raw, err := r.conn.(*net.UnixConn).SyscallConn()
		if err != nil {
			return 0, err
		}
		var count int
		errControl := raw.Control(func(fd uintptr) { count, err = unix.IoctlGetInt(int(fd), unix.SIOCINQ) })
		if err := errors.Join(err, errControl); err != nil {
			return 0, err
		}
		if count == 0 {
			return 0, errors.New("a stalled reader was sent nothing")
		}
		total += count
	}
	return total, nil
}
