package config

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"github.com/whorl-agent/whorl/internal/setting"
)

// directories are a user's defaults. An empty run stands for the state directory.
type directories struct {
	config, state, run string
}

func userDirectories(uid int) directories {
	if uid == 0 {
		return directories{config: "/etc/whorl.d", state: "/var/lib/whorl", run: "/run/whorl"}
	}
	f := directories{config: xdg("XDG_CONFIG_HOME"), state: xdg("XDG_STATE_HOME"), run: xdg("XDG_RUNTIME_DIR")}
	if home := homeDirectory(uid); home != "" {
		f.config = cmp.Or(f.config, filepath.Join(home, ".config/whorl"))
		f.state = cmp.Or(f.state, filepath.Join(home, ".local/state/whorl"))
	}
	f.state = cmp.Or(f.state, f.run, filepath.Join(os.TempDir(), "whorl-"+strconv.Itoa(uid)))
	return f
}

// xdg ignores a relative path, as the XDG specification demands.
func xdg(variable string) string {
	if base := os.Getenv(variable); filepath.IsAbs(base) {
		return filepath.Join(base, "whorl")
	}
	return ""
}

// homeDirectory returns "" for a user with none. Containers give those the home "/".
func homeDirectory(uid int) string {
	home := os.Getenv("HOME")
	if home == "" {
		if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
			home = account.HomeDir
		}
	}
	if !filepath.IsAbs(home) || home == "/" || home == "/nonexistent" {
		return ""
	}
	return home
}

func (l *loader) applyDefaults(defaults directories) {
	c := l.config
	c.StateDir = cmp.Or(c.StateDir, defaults.state)
	c.RunDir = cmp.Or(c.RunDir, defaults.run, c.StateDir)
	c.BesideNomad = c.BesideNomad || l.publishers["nomad"] != nil
	if c.Name == "" {
		var err error
		if c.Name, err = os.Hostname(); err != nil {
			l.report.Fail(fmt.Errorf("cannot read the host name: %w; set name in the config", err))
		}
	}

	configDirs, path := setting.DefaultCNIDirs(c.Root, c.BesideNomad)
	if len(c.Client.CNIConfigDirs) == 0 {
		c.Client.CNIConfigDirs = configDirs
	}
	if len(c.Client.CNIPath) == 0 {
		c.Client.CNIPath = path
	}
}
