// Package changed tells a source what events have named since its last run, so that it can
// read only that again, and lets it say which of its facts have changed. Both only save time: a
// source that uses neither is just as right.
package changed

import "context"

// MaxNames bounds a set. Past it, reading everything is about as quick.
const MaxNames = 64

// A Set is all that may have changed among the things that a source's hints cover. A nil one
// means that anything may have, as at a reload, at a poll, and after lost events or a failed run.
type Set struct {
	// Files are the names of entries directly in a directory, by the path that the hints give for
	// it. None is or was a directory or a symbolic link, and none has a second hard link.
	Files map[string]map[string]bool
	// Links are the indexes of the links that came, went, or changed, or whose addresses did.
	Links map[int]bool
	// Kernel is set by any netlink event or uevent.
	Kernel bool
}

// New returns a set in which nothing has changed.
func New() *Set { return &Set{Files: map[string]map[string]bool{}, Links: map[int]bool{}} }

// A User is a source that uses this package. No other gets its values in a context, since it might
// pass that to a User that it wraps.
type User interface{ UsesChanges() }

type key struct{}

// With returns the context for a run.
func With(ctx context.Context, set *Set) context.Context { return context.WithValue(ctx, key{}, set) }

// From returns the set of a run, or nil.
func From(ctx context.Context) *Set {
	set, _ := ctx.Value(key{}).(*Set)
	return set
}
