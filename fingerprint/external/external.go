// Package external makes a fingerprinter of any program that prints a JSON
// object or key=value lines.
//
// These always hold:
//
//   - Every fact starts with "<name>." or "unique.<name>.", whatever is printed.
//   - Output is taken only from a run that exits 0, and only if it is well
//     formed. Anything else is an error, so the last good facts stay.
//   - A byte that is not UTF-8 costs at most the fact that it is in.
package external

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"
	"unicode"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/subprocess"
)

// maxConfig is below the 128 KiB that Linux allows one environment variable.
const maxConfig = 64 << 10

// Plugin declares the source of one program. The program gets the root as WHORL_ROOT,
// and its config block as a JSON object of strings in WHORL_PLUGIN_CONFIG.
func Plugin(name string, command []string, timeout time.Duration) fingerprint.Plugin {
	return fingerprint.Plugin{Name: name, Prefixes: []string{name + "."}, Slow: true, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		values := map[string]string{}
		if err := s.Decode(&values); err != nil {
			return nil, err
		}
		config, _ := json.Marshal(values) // strings always encode
		if len(config) > maxConfig {
			return nil, fmt.Errorf("its config is larger than the limit of %d KiB; put the settings in a file, and name that", maxConfig>>10)
		}
		return program{name, command, []string{"WHORL_ROOT=" + s.Root(), "WHORL_PLUGIN_CONFIG=" + string(config)}, timeout}, nil
	}}
}

type program struct {
	name         string
	command, env []string
	timeout      time.Duration
}

func (p program) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	output, err := subprocess.Run(ctx, subprocess.Command{Argv: p.command, Env: append(os.Environ(), p.env...), Timeout: p.timeout})
	if err != nil {
		return fingerprint.Result{}, err
	}
	result, err := parse(p.name, output.Stdout)
	if err != nil {
		return fingerprint.Result{}, fmt.Errorf("output of %s: %w", p.command[0], err)
	}
	return result, nil
}

// replacement stands for a NUL, or for bytes that are not UTF-8.
const replacement = "\uFFFD"

func parse(name string, output []byte) (fingerprint.Result, error) {
	text := files.Text(output)
	facts := &collector{name: name, facts: map[string]string{}}
	notText := files.CheckUTF8(text)
	if facts.damaged = notText != nil; facts.damaged {
		text = bytes.ReplaceAll(bytes.ToValidUTF8(text, []byte(replacement)), []byte{0}, []byte(replacement))
	}
	var err error
	if bytes.HasPrefix(bytes.TrimLeftFunc(text, isPadding), []byte("{")) {
		err = readJSON(text, facts)
	} else {
		err = readLines(text, facts)
	}
	// Output of which nothing can be read must not withdraw the last good facts.
	if facts.damaged && len(facts.facts) == 0 {
		err = notText
	}
	if err != nil {
		return fingerprint.Result{}, err
	}
	result := facts.result()
	if facts.damaged {
		result.Warnings = append(result.Warnings, notText.Error())
	}
	return result, nil
}

func isPadding(r rune) bool { return r == unicode.ReplacementChar || unicode.IsSpace(r) }
