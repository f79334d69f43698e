package main

import (
	"time"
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
		sample  timing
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
