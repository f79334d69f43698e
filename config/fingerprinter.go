package config

import (
	"cmp"
	"errors"
	"time"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/fingerprint/external"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/setting"
)

const defaultProgramTimeout = 10 * time.Second

// fingerprinterBlock is a program that prints facts or, with no command, the settings
// of the Go plugin of that name.
type fingerprinterBlock struct {
	command           []string
	interval, timeout time.Duration
	watch             []string
	config            []hclfile.Value
}

func (l *loader) decodeFingerprinter(block hclfile.Value) {
	if err := checkSourceName(block.Key); err != nil {
		block.Errorf("%v", err)
	}
	f := l.fingerprinters.Open(block, fingerprinterBlock{})
	block.Decode(hclfile.Fields{
		"command":  setting.Command(&f.command),
		"interval": hclfile.Duration(&f.interval),
		"timeout":  hclfile.PositiveDuration(&f.timeout),
		"watch":    hclfile.List(&f.watch, watchedPath),
		"config":   func(v hclfile.Value) { f.config = append(f.config, v) },
	})
}

func watchedPath(text string) (string, error) {
	if text == "" {
		return "", errors.New("holds an empty path; remove it")
	}
	return setting.Absolute(text)
}

// programPlugins returns a plugin for each fingerprinter block that has a command.
func (l *loader) programPlugins() (plugins []fingerprint.Plugin) {
	for _, name := range l.fingerprinters.Labels() {
		if f := &l.fingerprinters[name].Value; f.command != nil {
			f.timeout = cmp.Or(f.timeout, defaultProgramTimeout)
			plugins = append(plugins, external.Plugin(name, f.command, f.timeout))
		}
	}
	return plugins
}
