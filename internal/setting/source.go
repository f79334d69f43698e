package setting

import (
	"errors"
	"time"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/hclfile"
)

// ErrReported is the error of a decoder whose problems are in the config's report.
var ErrReported = errors.New("the settings are not valid")

// Source is a plugin and what one config says of it. It is the [fingerprint.Settings]
// that the plugin gets.
type Source struct {
	Plugin fingerprint.Plugin
	// All is for built-in sources, which share settings with Nomad and with each other.
	All *All
	// Blocks are the source's config blocks, and a block around each of its top-level ones.
	Blocks []hclfile.Value

	// Fingerprinter is what Plugin.New returned, or nil if the source is disabled.
	Fingerprinter fingerprint.Fingerprinter
	// These come from a fingerprinter block.
	Program           bool // it has a command
	Timeout, Interval time.Duration
	Watch             []string

	// Member is set for a source of a [Group]. The allow and deny lists do not affect it.
	Member bool
	// Decoded records that the plugin has asked for its settings.
	Decoded bool
}

// A Group is what the New of a built-in plugin returns when each of its blocks is a source
// of its own. Its members take its place, so it never runs.
type Group struct {
	fingerprint.Fingerprinter
	Members []fingerprint.Plugin
}

// Of gives a built-in source the settings of the whole agent.
func Of(s fingerprint.Settings) *All { return s.(*Source).All }

// Root implements [fingerprint.Settings].
func (s *Source) Root() string { return s.All.Root }

// Decode implements [fingerprint.Settings]. It also takes [hclfile.Fields].
func (s *Source) Decode(into any) error {
	s.Decoded = true
	decode, missing, err := hclfile.Into(into)
	if err != nil {
		return err
	}
	valid := true
	for _, block := range s.Blocks {
		valid = block.Valid(decode) && valid
	}
	if !valid {
		return ErrReported
	}
	return missing()
}
