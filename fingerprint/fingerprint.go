// Package fingerprint defines a source of facts about a machine: a [Plugin] declares
// one, and its [Fingerprinter] reads the machine. whorl's own sources are the packages
// under this one.
//
// A fingerprinter can rely on these rules:
//
//   - A result is complete: a fact that it leaves out is deleted.
//   - After an error or a panic its last good facts stay, marked stale, until
//     the stale_after setting has passed.
//   - It runs under a deadline, and never twice at once.
//   - If it is an [io.Closer], it is closed when it is replaced or removed, and when
//     the agent stops.
//
// In return, its facts describe and do not measure. A value that drifts, such
// as free bytes or a temperature, would make an idle machine publish for ever.
// What is unknown is left out rather than guessed.
package fingerprint

import (
	"context"
	"errors"
	"time"
)

// A Fingerprinter reports one kind of fact.
type Fingerprinter interface {
	// Fingerprint returns every fact that holds now. An error means "could not
	// tell"; a machine with nothing of the kind gives an empty Result.
	Fingerprint(ctx context.Context) (Result, error)
}

// ErrPartial is for an error to wrap when the Result that comes with it is current, though
// not complete. Its facts are laid over the last good ones, and outlast stale_after.
var ErrPartial = errors.New("only some facts could be read")

// Result is everything that one run found.
type Result struct {
	// Facts have dotted keys. A key starts with "unique." when its value
	// identifies this one machine. Booleans are "true" and "false", and lists
	// are joined by commas.
	Facts map[string]string

	// Warnings name problems that cost some of the facts, each with its cause.
	Warnings []string

	// Unknown are the keys, or prefixes of keys, of facts that the run left out because it
	// could not tell. A condition that needs one is unknown, rather than failing.
	Unknown []string

	// RecheckAfter, if not zero, asks for another run after that long.
	RecheckAfter time.Duration
}

// Func makes a Fingerprinter of a function.
type Func func(ctx context.Context) (Result, error)

// Fingerprint calls f.
func (f Func) Fingerprint(ctx context.Context) (Result, error) { return f(ctx) }
