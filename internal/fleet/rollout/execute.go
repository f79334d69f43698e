package rollout

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/subprocess"
)

// A step may print any amount. Its end is kept on the node, and less of it in the fleet.
const (
	keptOutput   = 1 << 20
	sharedOutput = 4 << 10
)

func (w *Worker) settings() *setting.All {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.config
}

func (w *Worker) nodeInfo() nodeInfo {
	cfg, node := w.settings(), w.store.Node()
	info := nodeInfo{allowed: cfg.Fleet.AllowRollouts, facts: fleet.Selectable(node), bootID: files.NewTree(cfg.Root).Value("proc/sys/kernel/random/boot_id")}
	info.Identity, _ = w.fleet.Identity()
	conditions, _ := w.agent.Conditions()
	info.passing, info.unjudged, info.unfit = judgeConditions(conditions, node.Attributes)
	return info
}

// RunsStep reports whether a step is running now.
func (w *Worker) RunsStep() bool { return len(w.stepLock) > 0 }

// Hold keeps any step from beginning until release is called. It fails while one runs.
func (w *Worker) Hold() (release func(), err error) {
	select {
	case w.stepLock <- struct{}{}:
		return func() { <-w.stepLock }, nil
	default:
		return nil, errors.New("a rollout's step is running on this node; wait for it, or pause the rollout")
	}
}

func (w *Worker) packageDir(name string) string {
	return filepath.Join(packagesDir(w.settings().StateDir), name)
}

func (w *Worker) run(ctx context.Context, node string, r stored, spec Spec, p Progress) (_ string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer w.cancelIfSuperseded(r, spec, p, cancel)()
	if p.Running == Undrain && (spec.Guards == nil || p.Stage == Uninstall) && w.turnsOutUnfit(ctx) {
		return "", errSuperseded
	}
	log := w.log.With("package", spec.Name, "version", spec.Version, "revision", p.Revision, "step", p.Running)
	began := false
	defer func() {
		if err != nil && errors.Is(context.Cause(ctx), errSuperseded) {
			err = errSuperseded
		}
		// A stop or a handover cuts nothing short in a step that was only waiting.
		if err != nil && (began || ctx.Err() == nil) {
			log.Warn("the step did not succeed", "error", err)
		}
	}()
	if p.waits() { // it changes nothing, so it holds up no handover
		log.Info("checking the node")
		return "", w.verify(ctx, spec.guards(), p)
	}
	select {
	case w.stepLock <- struct{}{}:
		defer func() { <-w.stepLock }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil { // also when the lock came free at the same time
		return "", ctx.Err()
	}
	began = true
	action, _ := spec.action(p.Running)
	ctx, stop := context.WithTimeoutCause(ctx, action.Timeout, fmt.Errorf("not done within %s", action.Timeout))
	defer stop()

	log.Info("running a step")
	dir, output := w.packageDir(spec.Name), &tail{}
	err = w.perform(ctx, node, dir, spec, action, p, output)

	save := func() error {
		return files.Replace(filepath.Join(dir, string(p.Running)+".log"), output.last(keptOutput), 0o600)
	}
	// The output of a step that timed out or was cancelled is kept too.
	if saveErr := w.guard.Do(context.WithoutCancel(ctx), dir, save); saveErr != nil {
		log.Warn("cannot keep the step's output", "error", saveErr)
	}
	return strings.ToValidUTF8(string(output.last(sharedOutput)), "\uFFFD"), err
}

// cancelIfSuperseded returns a function that ends the watch.
func (w *Worker) cancelIfSuperseded(from stored, spec Spec, p Progress, cancel context.CancelCauseFunc) func() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running = func() {
		// The mirror may be behind the read that this run began on.
		if r := w.rollouts[from.pkg]; r.entry.Revision > from.entry.Revision && cancels(r.Rollout, spec, p) {
			cancel(errSuperseded)
		}
	}
	w.running()
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.running = nil
	}
}

func (w *Worker) perform(ctx context.Context, node, dir string, spec Spec, action Action, p Progress, output *tail) error {
	filesDir := filepath.Join(dir, "files")
	err := w.guard.Do(ctx, dir, func() error {
		if err := makePrivate(filepath.Dir(dir)); err != nil {
			return err
		}
		return writeFiles(filesDir, spec.Files)
	})
	if err != nil {
		return fmt.Errorf("cannot write the package's files: %w", err)
	}
	env := append(os.Environ(), "WHORL_FILES="+filesDir, "WHORL_NODE="+node, "WHORL_PACKAGE="+spec.Name, "WHORL_VERSION="+spec.Version)
	execute := func(argv []string) error {
		if len(argv) == 0 {
			return nil
		}
		return w.step.run(ctx, subprocess.Command{Argv: argv, Env: env, Dir: filesDir, Stream: output})
	}

	for _, name := range action.Daemons {
		if err := w.agent.Restart(ctx, name, func(line string) { fmt.Fprintln(output, line) }); err != nil {
			return err
		}
	}
	if action.Reboot {
		if p.RebootFrom == "" {
			return errors.New("the boot id cannot be read, so a reboot could not be told from a restart; mount /proc")
		}
		if err := execute(w.settings().Fleet.RebootCommand); err != nil {
			return err
		}
		<-ctx.Done() // the next agent detects success
		return fmt.Errorf("the machine has not rebooted: %w", context.Cause(ctx))
	}
	if err := execute(action.Command); err != nil {
		return err
	}
	if err := execute(action.Check); err != nil {
		return fmt.Errorf("its check failed: %w", err)
	}
	return nil
}

// tail keeps at least the last keptOutput bytes.
type tail struct{ data []byte }

func (t *tail) Write(p []byte) (int, error) {
	if t.data = append(t.data, p...); len(t.data) > 2*keptOutput {
		t.data = slices.Clone(t.last(keptOutput))
	}
	return len(p), nil
}

func (t *tail) last(n int) []byte { return t.data[max(0, len(t.data)-n):] }
