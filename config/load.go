package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/builtin"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/rules"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Load reads, merges and validates the config. Its error is a
// [github.com/hashicorp/go-multierror.Error] that prints every problem on a line
// of its own, as "file:line: cause; suggestion". With an error, the Config holds
// what could be read: enough to report on, but not to run with.
func Load(opts Options) (*Config, error) {
	return load(opts, userDirectories(os.Geteuid()), builtin.Sources(opts.NVMLHelper))
}

// loader merges files into a Config. What can be checked only once every file is
// read waits in a draft, with the line for its error.
type loader struct {
	opts    Options
	builtIn []fingerprint.Plugin
	report  *hclfile.Report
	config  *Config

	options                map[string]hclfile.Value
	apiAt, fleetAt, imexAt hclfile.Value
	daemons                setting.Drafts[daemonDraft]
	fingerprinters         setting.Drafts[fingerprinterBlock]
	publishers             setting.Drafts[publish.Settings]
	rules                  rules.Builder
	blocks                 map[string][]hclfile.Value // the top-level blocks of sources, by name
	userGlobs              []string                   // match the facts of programs and users' plugins

	reservableCores, reservedCores []coreRange

	hung bool // a path did not answer
}

func load(opts Options, defaults directories, builtIn []fingerprint.Plugin) (*Config, error) {
	l := &loader{
		opts: opts, builtIn: builtIn, report: &hclfile.Report{},
		config: &Config{All: setting.All{
			Datacenter: "dc1",
			LogLevel:   "info",
			StaleAfter: 5 * time.Minute,
			Client:     setting.Client{NodePool: "default", Meta: map[string]string{}},
			Fleet:      setting.Fleet{Prefix: "/whorl", LeaseTTL: 30 * time.Second, RebootCommand: []string{"systemctl", "reboot"}},
			Watch:      setting.Watch{Enabled: true, PollInterval: time.Minute},
		}},
		options:        map[string]hclfile.Value{},
		daemons:        setting.Drafts[daemonDraft]{},
		fingerprinters: setting.Drafts[fingerprinterBlock]{},
		publishers:     setting.Drafts[publish.Settings]{},
		blocks:         map[string][]hclfile.Value{},
	}
	for _, path := range opts.Paths {
		l.readPath(path)
	}
	if len(opts.Paths) == 0 {
		if found, _ := readBounded(l, defaults.config, func() (bool, error) { return exists(defaults.config), nil }); found {
			l.readPath(defaults.config)
		}
	}

	l.applyFlags(opts)
	l.applyDefaults(defaults)
	l.config.Client.ReservableCores = coreNumbers(l.reservableCores)
	l.config.Client.ReservedCores = coreNumbers(l.reservedCores)
	l.finishHostNetworks()
	l.checkAPI()
	l.finishSources()
	l.finishDaemons()
	l.finishPublishers()
	l.finishRules()
	l.checkFleet()
	l.checkIMEX()
	l.applyOptions()
	l.config.Warnings = l.report.Warnings()
	return l.config, l.report.Err()
}

// exists is false also where a parent cannot be searched, as when HOME is still
// another user's: that must not stop a command that needs no config.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// readBounded reports the error of read. It reads nothing more once a path has not
// answered, since the next is likely on the same mount.
func readBounded[T any](l *loader, path string, read func() (T, error)) (result T, ok bool) {
	if l.hung {
		return result, false
	}
	result, err := files.Bounded(context.Background(), path, read)
	if err != nil {
		l.hung = errors.Is(err, files.ErrHung)
		l.report.Fail(err)
	}
	return result, err == nil
}

func (l *loader) readPath(path string) {
	type content struct {
		isFile  bool
		data    []byte
		entries []fs.DirEntry
	}
	found, _ := readBounded(l, path, func() (c content, _ error) {
		info, err := os.Stat(path)
		switch {
		case path == "":
			err = errors.New("-config: the path is empty; name a file or a directory")
		case errors.Is(err, fs.ErrNotExist) && !exists(path):
			err = fmt.Errorf("%s: %w; create it, or correct the -config path", path, files.Cause(err))
		case err == nil && info.IsDir():
			c.entries, err = files.ReadDir(path)
		default:
			c.isFile = true
			c.data, err = files.Read(path)
		}
		return c, err
	})
	if found.isFile {
		l.decodeFile(path, found.data)
	} else {
		l.readEntries(path, found.entries)
	}
}

func (l *loader) readEntries(directory string, entries []fs.DirEntry) {
	for _, entry := range entries {
		path := filepath.Join(directory, entry.Name())
		extension := filepath.Ext(path)
		switch lower := strings.ToLower(extension); {
		case lower != ".hcl" && lower != ".json", strings.HasPrefix(entry.Name(), ".#"): // an Emacs lock
		case extension != lower:
			l.report.Warn(fmt.Sprintf("%s: is skipped; rename it to end in %s", path, lower))
		case entry.IsDir():
			l.report.Warn(path + ": is a directory inside a config directory, and is skipped; give it its own -config")
		default:
			data, _ := readBounded(l, path, func() ([]byte, error) { return files.Read(path) })
			l.decodeFile(path, data)
		}
	}
}

func (l *loader) decodeFile(path string, data []byte) {
	l.config.Files = append(l.config.Files, path)
	l.decodeTop(l.report.Parse(path, data))
}

func (l *loader) applyFlags(opts Options) {
	var err error
	if l.config.Root, err = setting.Absolute(cmp.Or(opts.Root, "/")); err != nil {
		l.report.Fail(fmt.Errorf("-root %w", err))
	}
	if opts.SeamlessUpgrades != nil {
		l.config.SeamlessUpgrades = *opts.SeamlessUpgrades
	}
	if opts.LogLevel != "" {
		if l.config.LogLevel, err = parseLogLevel(opts.LogLevel); err != nil {
			l.report.Fail(fmt.Errorf("-log-level %w", err))
		}
	}
}
