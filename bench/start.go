package main

import (
	"fmt"
	"time"
)

const startSamples = 12

func measureStart(b *bench) error {
	s, err := b.newSite(usualNetworks)
	if err != nil {
		return err
	}
	var first, again comparison
	for i := range startSamples {
		// The second round finds the state that the first one left.
		for _, c := range []*comparison{&first, &again} {
			if err := c.whorl.take(func() (time.Duration, error) { return timeStart(b.startWhorl, s, fmt.Sprint("whorl", i)) }); err != nil {
				return err
			}
			if b.nomad == "" {
				continue
			}
			if err := c.nomad.take(func() (time.Duration, error) { return b.timeNomadStart(s, fmt.Sprint("nomad", i)) }); err != nil {
				return err
			}
		}
	}
	b.comparisonTable(timeColumns)
	b.compare("Restart to complete facts on the API", again, 5)
	b.compare("First start, with nothing cached", first, 1)
	return nil
}

func timeStart(start starter, s *site, name string) (time.Duration, error) {
	time.Sleep(changeGap)
	w, err := start(s, name, defaults)
	if err != nil {
		return 0, err
	}
	defer w.close()
	_, err = w.terminate()
	return w.startup, err
}

func (b *bench) timeNomadStart(s *site, name string) (time.Duration, error) {
	time.Sleep(changeGap)
	n, err := b.startNomad(s, name, "info")
	if err != nil {
		return 0, err
	}
	n.kill() // its state is on disk before its API answers
	return n.startup, nil
}
