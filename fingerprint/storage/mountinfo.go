package storage

import "github.com/whorl-agent/whorl/internal/mountinfo"

type mount struct {
	point, fsType, source string
	sameDevice            bool
}

// findMount returns the deepest and latest mount above dir. One on dir's own
// device wins, since a deeper one may be hidden. The device alone would not do:
// a btrfs subvolume has a number that mountinfo does not show.
func findMount(table, dir, device string) mount {
	var best mount
	for _, entry := range mountinfo.Parse(table) {
		if !entry.Covers(dir) {
			continue
		}
		m := mount{point: entry.Point, fsType: entry.Type, source: entry.Source, sameDevice: entry.Device == device}
		if m.sameDevice && !best.sameDevice || m.sameDevice == best.sameDevice && len(m.point) >= len(best.point) {
			best = m
		}
	}
	return best
}
