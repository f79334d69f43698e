package storage

import "strings"

type mount struct {
	point, fsType, source string
	sameDevice            bool
}

// findMount returns the deepest and latest mount above dir. One on dir's own
// device wins, since a deeper one may be hidden. The device alone would not do:
// a btrfs subvolume has a number that mountinfo does not show.
func findMount(mountinfo, dir, device string) mount {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	var best mount
	for line := range strings.Lines(mountinfo) {
		head, tail, _ := strings.Cut(line, " - ")
		place, origin := strings.SplitN(head, " ", 6), strings.SplitN(tail, " ", 3)
		if len(place) < 6 || len(origin) < 3 {
			continue
		}
		m := mount{point: unescape(place[4]), fsType: origin[0], source: unescape(origin[1]), sameDevice: place[2] == device}
		if m.point != "/" && !strings.HasPrefix(dir+"/", m.point+"/") {
			continue
		}
		if m.sameDevice && !best.sameDevice || m.sameDevice == best.sameDevice && len(m.point) >= len(best.point) {
			best = m
		}
	}
	return best
}
