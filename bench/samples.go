package main

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// changeGap is the time between two changes. With less, the benchmark would measure the rate limit, and
// with caches that are warmer than in real use.
const changeGap = 100 * time.Millisecond

// samples are measurements in one unit. Times are in milliseconds.
type samples []float64

// comparison is one measure of both agents. Without Nomad, its side is empty.
type comparison struct{ whorl, nomad samples }

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// A timing takes one sample.
type timing func() (time.Duration, error)

// take adds one timing.
func (s *samples) take(measure timing) error {
	took, err := measure()
	if err == nil {
		*s = append(*s, milliseconds(took))
	}
	return err
}

func repeat(count int, measure timing) (samples, error) {
	var s samples
	for range count {
		if err := s.take(measure); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// takeTurns samples the timings in turn, so that a drift of the machine affects all alike.
func takeTurns(count int, timings ...timing) ([]samples, error) {
	took := make([]samples, len(timings))
	for range count {
		for i, measure := range timings {
			if err := took[i].take(measure); err != nil {
				return nil, err
			}
		}
	}
	return took, nil
}

// optional returns no samples for a last timing that was left out.
func optional(took []samples, i int) samples {
	if i >= len(took) {
		return nil
	}
	return took[i]
}

func (s samples) mean() float64 {
	var sum float64
	for _, value := range s {
		sum += value
	}
	return sum / float64(len(s))
}

// percentile is by nearest rank, so it is always a value that was measured.
func (s samples) percentile(p int) float64 {
	rank := (p*len(s) + 99) / 100
	return slices.Sorted(slices.Values(s))[rank-1]
}

func (s samples) median() float64 { return s.percentile(50) }

func (s samples) String() string {
	switch len(s) {
	case 0:
		return "-"
	case 1:
		return figure(s[0])
	}
	return fmt.Sprintf("%s / %s / %s", figure(s.mean()), figure(s.median()), figure(s.percentile(99)))
}

// figure keeps three digits, with no exponent.
func figure(value float64) string {
	if value <= 0 {
		return "0"
	}
	return fmt.Sprintf("%.*f", max(0, 2-int(math.Floor(math.Log10(value)))), value)
}
