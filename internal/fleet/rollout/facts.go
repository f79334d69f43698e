package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/fingerprint"
)

const (
	// ownMachine stands for the machine in a fleet of one, which has no second record.
	ownMachine = "local"
	// joinPoll is how soon the source sees that the node cannot join.
	joinPoll = 50 * time.Millisecond
)

func (w *Worker) recall(node, pkg string) (p Progress, machine string, vouched bool, err error) {
	if w.alone {
		return p, ownMachine, true, nil
	}
	return w.own.recall(node, pkg)
}

// remember only warns of a disk that refuses, since the next step may be what frees it.
func (w *Worker) remember(pkg string, p Progress) {
	if !w.alone {
		if err := w.own.remember(pkg, p); err != nil {
			w.log.Warn("cannot save the machine's own record of a package", "package", pkg, "error", err)
		}
	}
	w.mu.Lock()
	last := w.records[pkg]
	w.records[pkg] = p
	w.mu.Unlock()
	if p.State == api.RolloutComplete && last.State != p.State {
		w.log.Info("complete", "package", pkg, "version", p.Version, "revision", p.Revision)
	}
	if p.isRemoved() && last.Started { // the steps' output is kept
		dir := w.packageDir(pkg)
		_ = w.guard.Do(context.Background(), dir, func() error { return os.RemoveAll(filepath.Join(dir, "files")) })
	}
	w.changed()
}

func (p Progress) String() string {
	if !p.Started {
		return "nothing installed"
	}
	text := fmt.Sprintf("%s %s", p.Version, p.State)
	if p.UndrainDue {
		text += " and drained"
	}
	return text
}

func (w *Worker) disagree(pkg string, stored, own Progress) {
	note := fmt.Sprintf("the fleet's record said %v, but this machine has %v, and that stands; etcd may have been restored", stored, own)
	if !own.Started {
		note = fmt.Sprintf("the fleet's record said %v, but this machine's state_dir has no trace of that, so it installs again", stored)
	}
	w.log.Warn("the fleet's record of this node was wrong", "package", pkg, "detail", note)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.notes[pkg] = note
}

// Fingerprint gives package.<name>.version, .stage and .state.
func (w *Worker) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.records == nil {
		if err := w.lost.either(); err != nil {
			return fingerprint.Result{}, err
		}
		if cause := w.fleet.Status().Error; cause != "" {
			if identity, _ := w.fleet.Identity(); identity.Lease == 0 {
				return fingerprint.Result{}, errors.New(cause)
			}
		}
		moved := w.notifier.Wait()
		w.mu.Unlock()
		select {
		case <-moved:
		case <-time.After(joinPoll):
		case <-ctx.Done():
		}
		if w.mu.Lock(); ctx.Err() != nil {
			return fingerprint.Result{}, ctx.Err()
		}
	}
	result := fingerprint.Result{Facts: map[string]string{}}
	for _, name := range slices.Sorted(maps.Keys(w.records)) {
		p, r, prefix := w.records[name], w.rollouts[name], "package."+name+"."
		if p.Stage != "" {
			result.Facts[prefix+"version"], result.Facts[prefix+"stage"], result.Facts[prefix+"state"] = p.Version, r.stageOf(p), string(p.State)
		}
		for _, warning := range []string{w.notes[name], r.warningOf(p)} {
			if warning != "" {
				result.Warnings = append(result.Warnings, fmt.Sprintf("package %s: %s", name, warning))
			}
		}
	}
	if err := w.loop.Status().Err; err != nil {
		result.Warnings = append(result.Warnings, err.Error())
	}
	return result, nil
}

func (r stored) stageOf(p Progress) string {
	if r.Revision == 0 { // which steps the package has is lost
		return string(cmp.Or(p.Ran, p.Stage))
	}
	return p.shownStage(r.specOf(p))
}

func (r stored) warningOf(p Progress) string {
	switch {
	case r.entry.Revision == 0 && p.Started && p.Stage != Uninstall:
		return fmt.Sprintf("this machine has %v, but the fleet has no such rollout, as after etcd was wiped; apply it again", p)
	case r.Revision != 0 && p.isAhead(r.Rollout):
		return fmt.Sprintf("this machine has %v, from a revision that etcd has lost, and runs nothing of the older one there; apply the newer again, or the older with -force", p)
	case p.Failure.Step != "":
		return fmt.Sprintf("%s failed: %s", p.Failure.Step, p.Failure.Error)
	}
	return ""
}
