package rollout

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/statefile"
	"github.com/whorl-agent/whorl/internal/subprocess"
)

// stepRecord names the process group of the command in flight. When the agent is killed, only the
// group's leader dies. The next agent kills the rest before it runs the step again.
type stepRecord struct {
	file     statefile.File[subprocess.Group]
	leftover subprocess.Group // what an earlier agent recorded

	mu      sync.Mutex // orders the writes, each of which is bounded
	running subprocess.Group
}

func loadStepRecord(stateDir string, log hclog.Logger) (*stepRecord, error) {
	r := &stepRecord{file: statefile.File[subprocess.Group]{Path: filepath.Join(stateDir, "step.json"), Format: 1, Log: log}}
	var err error
	r.leftover, err = r.file.Load()
	return r, err
}

func (r *stepRecord) endLeftover(ctx context.Context) {
	if r.leftover.Alive() {
		r.file.Log.Warn("killing what an earlier agent left running of a step", "process_group", r.leftover.ID)
		r.leftover.End(ctx, time.Now())
	}
	if r.leftover.ID != 0 && ctx.Err() == nil {
		r.file.Remove()
	}
}

// run only warns of a record that cannot be saved, since the step may be what frees the disk.
func (r *stepRecord) run(ctx context.Context, command subprocess.Command) error {
	command.Started = func(group subprocess.Group) {
		if err := r.set(group); err != nil {
			r.file.Log.Warn("cannot save the step's process group", "error", err)
		}
	}
	_, err := subprocess.Run(ctx, command)
	_ = r.set(subprocess.Group{})
	return err
}

// set takes the zero group once the command has ended.
func (r *stepRecord) set(group subprocess.Group) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running = group; group.ID == 0 {
		r.file.Remove()
		return nil
	}
	return r.file.Save(group)
}

func (r *stepRecord) saveAgain() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running.ID == 0 {
		return nil
	}
	return r.file.Save(r.running)
}
