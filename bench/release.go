package main

import "time"

const (
	releaseReloadSamples = 61
	releaseWatchSamples  = 31
	releaseStartSamples  = 21
	// floorAim is the multiple of the floor that whorl aims for. It is not a target.
	floorAim = "2×"
)

func measureReleaseReload(b *bench) error {
	b.floorTable()
	return b.compareChange("SIGHUP to new network visible", signalsOnly, releaseReloadSamples, timeHangUp)
}

func measureReleaseWatch(b *bench) error {
	b.floorTable()
	if err := b.compareChange("File written in place to visible", defaults, releaseWatchSamples, timeWrite); err != nil {
		return err
	}
	return b.compareChange("File renamed into place to visible", defaults, releaseWatchSamples, timeRename)
}

// compareChange gives each program a site of its own, so that a change wakes only the one that is timed.
func (b *bench) compareChange(measure, settings string, count int, change siteChange) error {
	var turns []timing
	for _, start := range b.starters() {
		s, err := b.newSite(usualNetworks)
		if err != nil {
			return err
		}
		w, err := start(s, "agent", settings)
		if err != nil {
			return err
		}
		defer w.close()
		turns = append(turns, w.turn(s, change))
	}
	took, err := takeTurns(count, turns...)
	if err != nil {
		return err
	}
	b.floorRow(measure, took, floorAim)
	return nil
}

func measureReleaseStart(b *bench) error {
	var turns []timing
	for _, start := range b.starters() {
		s, err := b.newSite(usualNetworks)
		if err != nil {
			return err
		}
		restart := func() (time.Duration, error) { return timeStart(start, s, "agent") }
		if _, err := restart(); err != nil { // the first start leaves the state
			return err
		}
		turns = append(turns, restart)
	}
	took, err := takeTurns(releaseStartSamples, turns...)
	if err != nil {
		return err
	}
	b.floorTable()
	b.floorRow("Restart to complete facts on the API", took, "-")
	return nil
}

func (b *bench) floorTable() {
	b.table("Measure", "whorl"+timeColumns, releaseName, "Ratio of medians", "Target", "Result", "The floor", "whorl ÷ the floor", "Aim")
}

// floorRow takes samples in the order of [bench.starters].
func (b *bench) floorRow(measure string, took []samples, aim string) {
	own, floor := took[0], took[1]
	cells := b.releaseCells(measure, own, optional(took, 2), 1)
	b.row(append(cells, floor.String(), figure(own.median()/floor.median())+"×", aim)...)
}

// releaseCells is [report.ratioCells] against the release, which may be missing.
func (b *bench) releaseCells(measure string, own, release samples, limit float64) []string {
	if len(release) == 0 {
		return []string{measure, own.String(), "-", "-", atMost(limit), b.skip(releaseName)}
	}
	// The summary of misses has no columns to tell this from a row against Nomad.
	cells := b.ratioCells(measure+", against "+releaseName, own, release, limit)
	cells[0] = measure
	return cells
}
