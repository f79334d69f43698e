package daemon

import (
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/statefile"
	"github.com/whorl-agent/whorl/internal/subprocess"
)

// savedState is what the next agent needs to know, by daemon name.
type savedState struct {
	file statefile.File[savedEntries]

	mu      sync.Mutex
	entries savedEntries
}

type savedEntries struct {
	Groups    map[string]subprocess.Group `json:"groups"`
	Baselines map[string]*baseline        `json:"baselines"`
}

func loadSavedState(stateDir string, log hclog.Logger) (*savedState, error) {
	l := &savedState{
		file:    statefile.File[savedEntries]{Path: filepath.Join(stateDir, "daemons.json"), Format: 1, Log: log},
		entries: savedEntries{map[string]subprocess.Group{}, map[string]*baseline{}},
	}
	saved, err := l.file.Load()
	maps.Copy(l.entries.Groups, saved.Groups)
	maps.Copy(l.entries.Baselines, saved.Baselines)
	return l, err
}

// save only warns, since a full disk is no reason to leave a daemon down.
func (l *savedState) save() {
	if err := l.file.Save(l.entries); err != nil {
		l.file.Log.Warn("cannot save the daemons' state", "error", err)
	}
}

func (l *savedState) saveAgain() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.entries.Groups)+len(l.entries.Baselines) == 0 {
		return nil
	}
	return l.file.Save(l.entries)
}

func (l *savedState) groups() map[string]subprocess.Group {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.entries.Groups)
}

// setGroup takes nil once the group is gone.
func (l *savedState) setGroup(name string, g *subprocess.Group) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if delete(l.entries.Groups, name); g != nil {
		l.entries.Groups[name] = *g
	}
	l.save()
}

func (l *savedState) baseline(name string) *baseline {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries.Baselines[name]
}

func (l *savedState) setBaseline(name string, b baseline) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries.Baselines[name] = &b
	l.save()
}

// prune drops the baselines of daemons that no longer have an on_change block.
func (l *savedState) prune(daemons []setting.Daemon) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := len(l.entries.Baselines)
	maps.DeleteFunc(l.entries.Baselines, func(name string, b *baseline) bool {
		return b == nil || !slices.ContainsFunc(daemons, func(d setting.Daemon) bool {
			return d.Name == name && d.Unit == b.Unit && len(d.OnChange.Facts) > 0
		})
	})
	if len(l.entries.Baselines) != before {
		l.save()
	}
}
