// Package buildinfo says which source this binary was built from.
package buildinfo

import (
	"cmp"
	"runtime/debug"
	"sync"
)

// Set by make, with -ldflags -X.
var version, commit string

// Info names the source of this binary.
type Info struct {
	Version string `json:"version"`
	Commit  string `json:"commit"`
}

// Get takes what make did not set from what the Go toolchain recorded.
func Get() Info { return read() }

var read = sync.OnceValue(func() Info {
	b := Info{version, commit}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(b.Version, info.Main.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = cmp.Or(b.Commit, setting.Value)
			}
		}
	}
	return Info{cmp.Or(b.Version, "(devel)"), cmp.Or(b.Commit, "unknown")}
})
