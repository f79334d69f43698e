package rollout

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/statefile"
)

// ownState is the machine's own record of its packages. It is stored as JSON, and may only gain fields.
type ownState struct {
	// Node is the name that it was written under. A clone or a renamed machine starts afresh.
	Node     string              `json:"node"`
	Machine  string              `json:"machine"`
	Packages map[string]Progress `json:"packages"`
}

// ownRecords keeps that in state_dir. Only the loop writes.
type ownRecords struct {
	file statefile.File[ownState]
	// had are the packages that the saved facts showed at the start.
	had map[string]bool
	dir string

	saving sync.Mutex
	mu     sync.Mutex
	state  ownState // its map is replaced whole
}

func loadOwnRecords(stateDir string, savedFacts map[string]string, log hclog.Logger) (o *ownRecords, err error) {
	o = &ownRecords{file: statefile.File[ownState]{Path: filepath.Join(stateDir, "packages.json"), Format: 1, Log: log}, had: map[string]bool{}, dir: packagesDir(stateDir)}
	for key := range savedFacts {
		if rest, found := strings.CutPrefix(key, "package."); found {
			o.had[strings.TrimSuffix(rest, ".state")] = true
		}
	}
	o.state, err = o.file.Load()
	return o, err
}

// of returns the records of a node, which are none if the state is another's.
func (o *ownRecords) of(node string) map[string]Progress {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.state.Node != node {
		return nil
	}
	return o.state.Packages
}

func (o *ownRecords) recall(node, pkg string) (p Progress, machine string, vouched bool, err error) {
	o.mu.Lock()
	state := o.state
	o.mu.Unlock()
	if state.Node != node {
		// The machine's name must be on disk before the fleet has it.
		state = ownState{Node: node, Machine: rand.Text()[:12]}
		if err := o.save(state); err != nil {
			return p, "", false, err
		}
	}
	p, recorded := state.Packages[pkg]
	if vouched = o.had[pkg]; !recorded && !vouched {
		_, err := files.Bounded(context.Background(), o.dir, func() (os.FileInfo, error) { return os.Stat(filepath.Join(o.dir, pkg)) })
		if vouched = err == nil; !vouched && !errors.Is(err, fs.ErrNotExist) {
			return p, "", false, err
		}
	}
	return p, state.Machine, vouched, nil
}

// remember holds a record in memory even if the disk refuses it.
func (o *ownRecords) remember(pkg string, p Progress) error {
	o.mu.Lock()
	state := o.state
	if state.Packages[pkg] == p {
		o.mu.Unlock()
		return nil
	}
	state.Packages = map[string]Progress{}
	maps.Copy(state.Packages, o.state.Packages)
	state.Packages[pkg] = p
	o.state = state
	o.mu.Unlock()
	return o.saveAgain()
}

func (o *ownRecords) save(state ownState) error {
	o.mu.Lock()
	o.state = state
	o.mu.Unlock()
	return o.saveAgain()
}

func (o *ownRecords) saveAgain() error {
	o.saving.Lock()
	defer o.saving.Unlock()
	o.mu.Lock()
	state := o.state
	o.mu.Unlock()
	if state.Node == "" {
		return nil
	}
	return o.file.Save(state)
}
