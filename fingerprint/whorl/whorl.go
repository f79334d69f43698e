// Package whorl fingerprints whorl itself.
package whorl

import (
	"context"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/buildinfo"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name: "whorl",
		New: func(fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			return fingerprint.Func(version), nil
		},
	}
}

func version(context.Context) (fingerprint.Result, error) {
	return fingerprint.Result{Facts: map[string]string{"whorl.version": buildinfo.Get().Version}}, nil
}
