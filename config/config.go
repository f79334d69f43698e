// Package config turns HCL and JSON files into one validated [Config].
//
// A Nomad agent's own files are valid input, HCL 1 spellings included. Loading
// reads the config files and nothing else: what is missing from the machine is
// a fingerprinter's warning, never a config error.
package config

import (
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/rules"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Config is one reading of the config files. Treat it as immutable: a reload
// builds a new one.
//
// The fields of internal types are for the agent's own wiring, and may change in any release.
type Config struct {
	// Files were read in this order.
	Files []string
	// Warnings are about settings that were skipped, each with file and line.
	Warnings []string

	setting.All
	Sources    []*setting.Source  // in the order in which they win a key
	Publishers []publish.Settings // in name order
	Rules      *rules.Set         // nil if there is no rule and no condition
}

// Options say what [Load] reads, and what the program adds to it. Those that stand
// for command-line flags win over files.
type Options struct {
	// Paths are files and directories. With none, the user's default directory is read
	// if it exists.
	Paths    []string
	Root     string // default "/"
	LogLevel string
	// SeamlessUpgrades is nil to leave it to the files.
	SeamlessUpgrades *bool

	// These three are the agent's options of the same names.
	Plugins        []fingerprint.Plugin
	Fingerprinters map[string]fingerprint.Fingerprinter
	NVMLHelper     []string
}
