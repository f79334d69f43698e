package cni

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/fingerprint"
)

// Plugin declares the source and its blocks, cni { ... } and cni_network "NAME" { ... }.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name:     "cni",
		Prefixes: []string{"cni.", "plugins.cni."},
		Blocks:   []string{"cni", "cni_network"},
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			f := newFingerprinter(newCache())
			return f, f.Reload(s)
		},
	}
}

func newFingerprinter(cache *answerCache) *fingerprinter {
	wake := make(chan struct{}, 1)
	return &fingerprinter{cache: cache, attacher: newAttacher(wake), wake: wake}
}

// Reload keeps only the parsed files, what binaries answered, and the results of attach tests.
func (f *fingerprinter) Reload(s fingerprint.Settings) error {
	decoded, err := decodeSettings(s)
	f.configure(decoded)
	return err
}

func (f *fingerprinter) configure(s settings) {
	// A path that the last run found may hang, and must not keep the source from running.
	f.settings, f.grace, f.checker, f.found.paths = s, grace{}, newChecker(f.wake), nil
	f.attacher.reload()
}

// Persist keeps the cache in stateDir until Release, and undoes the attach tests that
// an earlier agent did not finish.
func (f *fingerprinter) Persist(stateDir string, log hclog.Logger) error {
	f.attacher.activate()
	return f.cache.Persist(stateDir, log)
}

// Release stops writing in stateDir.
func (f *fingerprinter) Release() {
	f.attacher.stop()
	f.cache.Release()
}

// AwaitBackground waits for the attach tests under way, and reports whether any network has one.
func (f *fingerprinter) AwaitBackground(ctx context.Context) bool { return f.attacher.await(ctx) }

// Close ends the attach tests under way.
func (f *fingerprinter) Close() error {
	f.attacher.stop()
	return nil
}
