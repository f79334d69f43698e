// Package mountinfo parses the mount table of procfs.
package mountinfo

import "strings"

// Mount is one line of the table.
type Mount struct {
	ID      string
	Device  string // "major:minor"
	Point   string
	Type    string
	Source  string
	Options string // those of the mount and then those of its file system, joined by commas
}

// Parse returns the mounts in the table's order, in which one comes after any that it
// hides. It skips a line that it cannot read.
func Parse(table string) (mounts []Mount) {
	mounts = make([]Mount, 0, strings.Count(table, "\n"))
	for line := range strings.Lines(table) {
		head, tail, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " - ")
		place, origin := strings.SplitN(head, " ", 7), strings.SplitN(tail, " ", 3)
		if len(place) >= 6 && len(origin) == 3 {
			mounts = append(mounts, Mount{place[0], place[2], unescape(place[4]), origin[0], unescape(origin[1]), place[5] + "," + origin[2]})
		}
	}
	return mounts
}

func unescape(field string) string {
	if !strings.Contains(field, `\`) {
		return field
	}
	return strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(field)
}

// Covers reports whether a clean absolute path is at or under the mount point.
func (m Mount) Covers(path string) bool {
	return m.Point == "/" || strings.HasPrefix(path+"/", m.Point+"/")
}

// Holding returns the deepest and latest mount that covers a path, or the zero Mount.
func Holding(mounts []Mount, path string) (best Mount) {
	for _, m := range mounts {
		if m.Covers(path) && len(m.Point) >= len(best.Point) {
			best = m
		}
	}
	return best
}
