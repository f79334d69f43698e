package nfd

import (
	"errors"
	"strings"
	"time"
)

const (
	// expiryDirective governs the lines after it.
	expiryDirective = "# +expiry-time="
	// minExpireAfter is the directive's resolution.
	minExpireAfter = time.Second
)

// expiry is how long the labels outlast a write, or 0 for ever.
type expiry time.Duration

func parseExpiry(text string) (expiry, error) {
	after, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || after != 0 && after < minExpireAfter {
		return 0, errors.New(`must be a duration of at least 1s; write one such as "10m", or "0s" for labels that never lapse`)
	}
	return expiry(after), nil
}

// line returns the directive for a write at this moment, or "". It rounds up.
func (e expiry) line() string {
	if e == 0 {
		return ""
	}
	return expiryDirective + time.Now().Add(time.Duration(e)+time.Second-1).UTC().Format(time.RFC3339) + "\n"
}

// cut removes the directive from the start of a file's lines, and reports whether it
// needs no renewal. One that is too far ahead is from an earlier setting or clock.
func (e expiry) cut(lines string) (rest string, current bool) {
	first, rest, _ := strings.Cut(lines, "\n")
	text, found := strings.CutPrefix(strings.TrimSpace(first), expiryDirective)
	if !found {
		return lines, e == 0
	}
	at, err := time.Parse(time.RFC3339, text)
	left := time.Until(at)
	return rest, e != 0 && err == nil && left > time.Duration(e)/2 && left-time.Second <= time.Duration(e)
}

// MaxPause has the file renewed while at least a quarter of its time is left.
func (n *nfdTarget) MaxPause() time.Duration { return time.Duration(n.expiry) / 4 }
