package cpu

import (
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
)

// maxCPUs is far above the kernel's limit, and keeps a garbled range from
// filling memory.
const maxCPUs = 1 << 16

// readCPUList returns nil for a file that is missing or empty. One that is unreadable
// or garbled is not known, and gets a warning.
func readCPUList(tree *files.Tree, r *collect.Report, elem ...string) (ids []int, known bool) {
	text, known := tree.Lookup(elem...)
	if ids = parseCPUList(text); ids == nil && text != "" {
		r.Warn(`%s: holds %.40q, not a list such as "0-3,8"; facts that need it are left out`, tree.Path(elem...), text)
		return nil, false
	}
	return ids, known
}

// parseCPUList reads the kernel's "0-3,8" notation, which ascends. It returns
// nil for anything else.
func parseCPUList(list string) []int {
	var ids []int
	next := uint64(0)
	for span := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 32)
		last, lastErr := strconv.ParseUint(to, 10, 32)
		if firstErr != nil || lastErr != nil || first < next || last < first || last >= maxCPUs {
			return nil
		}
		for next = first; next <= last; next++ {
			ids = append(ids, int(next))
		}
	}
	return ids
}

func formatCPUList(sorted []int) string {
	var spans []string
	for len(sorted) > 0 {
		run := 1
		for run < len(sorted) && sorted[run] == sorted[0]+run {
			run++
		}
		span := strconv.Itoa(sorted[0])
		if run > 1 {
			span += "-" + strconv.Itoa(sorted[run-1])
		}
		spans = append(spans, span)
		sorted = sorted[run:]
	}
	return strings.Join(spans, ",")
}

func listed(sorted []int, id int) bool {
	_, found := slices.BinarySearch(sorted, id)
	return found
}
