package fingerprint

import "time"

// A Plugin declares a source of facts. whorl's own sources and those of a custom
// build are all values of this type.
type Plugin struct {
	// Name is the source's name in the config and in "whorl status": letters, digits,
	// _ and -. It stays yours if a later whorl adds a source of the same name.
	Name string

	// Prefixes are what the source's keys start with, after any "unique.". The default
	// is the name and a dot. Where two sources' prefixes match a key, the longest wins.
	// A fact outside them is left out with a warning.
	Prefixes []string

	// Blocks names top-level config blocks that [Settings.Decode] reads as if they
	// were written in the source's config block. Most plugins need none.
	Blocks []string

	// Slow is for a source that runs other programs, asks a server or reads many files: a
	// reload publishes the other sources' facts without waiting for it.
	Slow bool

	// Timeout bounds one run, unless the source's fingerprinter block has a timeout.
	// The default is 30 s.
	Timeout time.Duration

	// New makes a fingerprinter from its settings. It is called whenever a config is
	// read, also by "whorl validate" and for a config that is then refused, so it must
	// do no I/O and start nothing. An error refuses the whole config.
	New func(Settings) (Fingerprinter, error)
}

// Settings are what one config says to one [Plugin].
type Settings interface {
	// Root is the directory under which to look up /proc, /sys, /dev and /etc.
	Root() string

	// Decode fills a struct, or a map of strings, from the block
	//
	//	fingerprinter "NAME" { config { ... } }
	//
	// by the tags `hcl:"name"` and `hcl:"name,required"`. A field that the block does not
	// set keeps its value, so set defaults first. A field is a string, a bool, a number,
	// a [time.Duration], an [encoding.TextUnmarshaler], a slice or string-keyed map of
	// one of these, or a struct for a nested block. Return the error from New: whorl
	// reports it with its file and line.
	Decode(into any) error
}

// A Reloadable is a [Fingerprinter] that holds something across reloads, such as a
// connection or a cache. Any other is replaced at each reload by the one that
// [Plugin.New] has just made, and is then closed if it is an [io.Closer].
type Reloadable interface {
	Fingerprinter

	// Reload takes settings that New has accepted. It is called before the first run
	// under the new config, and never during a run. After an error the source is stale,
	// and Reload is called again before the next run. When a rollout checks the node, it
	// is called with the same settings, so that no earlier result stands.
	Reload(Settings) error
}
