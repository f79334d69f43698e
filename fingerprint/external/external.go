// Package external makes a fingerprinter of any program that prints a JSON
// object or key=value lines.
//
// These always hold:
//
//   - Every fact starts with "<name>." or "unique.<name>.", whatever is printed.
//   - Output is taken only from a run that exits 0, and only if all of it can be
//     read. Anything else is an error, so the last good facts stay.
package external

import (
	"bytes"
	"context"
	"fmt"
	"os"

	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/subprocess"
)

// New returns the fingerprinter of one program, which gets root as WHORL_ROOT.
func New(settings config.External, root string) fingerprint.Watcher {
	run := func(ctx context.Context) (fingerprint.Result, error) {
		output, err := subprocess.Run(ctx, subprocess.Command{
			Argv:    settings.Command,
			Env:     append(os.Environ(), "WHORL_ROOT="+root),
			Timeout: settings.Timeout,
		})
		if err != nil {
			return fingerprint.Result{}, err
		}
		result, err := parse(settings.Name, output.Stdout)
		if err != nil {
			return fingerprint.Result{}, fmt.Errorf("output of %s: %w", settings.Command[0], err)
		}
		return result, nil
	}
	return fingerprint.WithHints(fingerprint.Func(run), fingerprint.Hints{Interval: settings.Interval, Paths: settings.Watch})
}

func parse(name string, output []byte) (fingerprint.Result, error) {
	text, err := files.Text(output)
	if err != nil {
		return fingerprint.Result{}, err
	}
	read := readLines
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		read = readJSON
	}
	facts := &collector{name: name, facts: map[string]string{}}
	if err := read(text, facts); err != nil {
		return fingerprint.Result{}, err
	}
	return facts.result(), nil
}
