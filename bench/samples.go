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

// take adds one timing.
func (s *samples) take(measure func() (time.Duration, error)) error {
	took, err := measure()
	if err == nil {
		*s = append(*s, milliseconds(took))
	}
	return err
}

func repeat(count int, measure func() (time.Duration, error)) (samples, error) {
	var s samples
	for range count {
		if err := s.take(measure); err != nil {
			return nil, err
		}
	}
	return s, nil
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
