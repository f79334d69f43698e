package check

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// threshold is a min_free. One of its numbers is zero.
type threshold struct {
	text           string
	percent, bytes float64
}

func parseThreshold(text string) (threshold, error) {
	text = strings.TrimSpace(text)
	unit := strings.TrimLeft(text, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(text, unit), 64)
	unit = strings.ToLower(strings.TrimSpace(unit))
	size := map[string]float64{
		"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "pb": 1e15,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40, "pib": 1 << 50,
		"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40, "pi": 1 << 50,
	}[unit]
	switch {
	case err == nil && unit == "%" && number <= 100:
		return threshold{text: text, percent: number}, nil
	case err == nil && size > 0:
		return threshold{text: text, bytes: number * size}, nil
	}
	return threshold{}, fmt.Errorf(`cannot be %q; write a percentage up to 100, such as "10%%", or a size with its unit, such as "50GiB" or "500MB"`, text)
}

// metBy counts as df does: blocks that are reserved for root are neither free nor part of the whole.
func (t threshold) metBy(stat *unix.Statfs_t) bool {
	free, used := float64(stat.Bavail), float64(stat.Blocks)-float64(stat.Bfree)
	return free*float64(stat.Frsize) >= t.bytes && 100*free >= t.percent*(free+used)
}

func (c *check) checkDisk(ctx context.Context) verdict {
	return c.atPath(ctx, func(s *spec, at location) verdict {
		if err := s.reaches(at); err != nil {
			return cannotTell(err)
		}
		var stat unix.Statfs_t
		switch err := statfs(at.here, &stat); {
		case err != nil:
			return cannotTell(fmt.Errorf("%s: %w", s.path, err))
		case stat.Blocks == 0:
			return cannotTell(fmt.Errorf("%s is on a file system that has no size", s.path))
		case !s.minFree.metBy(&stat):
			return fail("%s has less than %s free", s.path, s.minFree.text)
		}
		return pass()
	})
}
