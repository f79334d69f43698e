package daemon

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/retry"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/subprocess"
)

const (
	firstRespawn = 250 * time.Millisecond
	lastRespawn  = 30 * time.Second
	// backoffResetAfter is how long a child must last for its backoff to be reset.
	backoffResetAfter = time.Minute
)

// child is the backend for a program that whorl runs itself.
type child struct {
	settings setting.Daemon
	log      hclog.Logger
	saved    *savedState
	lifetime context.Context // nothing is spawned once it ends
	report   func(observation)

	mu         sync.Mutex
	runner     *runner // the newest
	process    *os.Process
	invocation string
}

// runner restarts the program until it is cancelled. Each waits for the one
// before, so that there is never a second copy.
type runner struct {
	wanted     context.Context
	cancel     context.CancelFunc
	firstSpawn chan struct{} // the first spawn has been reported, or never will be
	done       chan struct{}
}

func (c *child) start(ctx context.Context) error   { return c.keepRunning(ctx, false) }
func (c *child) restart(ctx context.Context) error { return c.keepRunning(ctx, true) }

// keepRunning also ends a backoff early, since a request is waiting.
func (c *child) keepRunning(ctx context.Context, restart bool) error {
	c.mu.Lock()
	if ctx.Err() != nil || c.lifetime.Err() != nil {
		c.mu.Unlock()
		return errors.Join(context.Cause(ctx), context.Cause(c.lifetime))
	}
	k := c.runner
	if k == nil || restart || k.wanted.Err() != nil || c.process == nil && isClosed(k.firstSpawn) {
		previous := k
		k = &runner{firstSpawn: make(chan struct{}), done: make(chan struct{})}
		k.wanted, k.cancel = context.WithCancel(context.Background())
		if c.runner = k; previous != nil {
			previous.cancel()
		}
		go c.respawn(k, previous)
	}
	c.mu.Unlock()

	for {
		if err := await(ctx, k.firstSpawn); err != nil {
			return err
		}
		c.mu.Lock()
		waitedFor := k
		k = c.runner
		c.mu.Unlock()
		if k == waitedFor {
			return nil
		}
	}
}

func (c *child) stop(ctx context.Context) error {
	c.mu.Lock()
	k := c.runner
	if k != nil {
		k.cancel()
	}
	c.mu.Unlock()
	if k == nil {
		return nil
	}
	return await(ctx, k.done)
}

func (c *child) release() { _ = c.stop(context.Background()) }

func (c *child) reload(ctx context.Context, invocation string) error {
	return c.signal(ctx, invocation, syscall.SIGHUP)
}

func (c *child) signal(_ context.Context, invocation string, sig syscall.Signal) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.process == nil || c.invocation != invocation {
		return errOtherProcess
	}
	return c.process.Signal(sig)
}

func (c *child) respawn(k, previous *runner) {
	firstSpawn := sync.OnceFunc(func() { close(k.firstSpawn) })
	defer close(k.done)
	defer firstSpawn()
	if previous != nil {
		<-previous.done
	}
	backoff := retry.Backoff{First: firstRespawn, Max: lastRespawn}
	for k.wanted.Err() == nil && c.lifetime.Err() == nil {
		began := time.Now()
		err := c.run(k.wanted, firstSpawn)
		if k.wanted.Err() != nil {
			break
		}
		status := Status{State: Failed, Reason: err.Error()}
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, exec.ErrNotFound) {
			status.State = Missing
		}
		c.report(observation{Status: status})
		firstSpawn()
		if time.Since(began) > backoffResetAfter {
			backoff.Reset()
		}
		retry.Sleep(k.wanted, backoff.Next())
	}
	c.reportStop(k)
}

// reportStop shows a restart as a start, so that whoever waits goes on waiting.
func (c *child) reportStop(k *runner) {
	c.mu.Lock()
	status := Status{State: Stopped}
	if c.runner != k && c.runner.wanted.Err() == nil {
		status.State = Starting
	}
	c.mu.Unlock()
	c.report(observation{Status: status})
}

// run returns why the program ended, once its whole process group is gone.
func (c *child) run(wanted context.Context, spawned func()) error {
	program := c.settings.Command[0]
	cmd, err := subprocess.Lookup(wanted, c.settings.Command)
	if err != nil {
		return err
	}
	output, err := newOutput(c.log)
	if err != nil {
		return fmt.Errorf("cannot run %s: %w", program, err)
	}
	cmd.Stdout, cmd.Stderr = output.writer, output.writer

	status := Status{State: Running, Invocation: rand.Text(), Started: time.Now()}
	reaped, err := subprocess.Start(wanted, cmd)
	if err != nil {
		output.close()
		return err
	}
	defer reaped()
	group := subprocess.GroupOf(cmd.Process.Pid)
	c.saved.setGroup(c.settings.Name, &group)
	defer c.saved.setGroup(c.settings.Name, nil)
	c.setProcess(cmd.Process, status.Invocation)
	c.report(observation{Status: status})
	spawned()

	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	select {
	case <-exited:
		c.setProcess(nil, "")
		group.End(context.Background(), time.Now())
	case <-wanted.Done():
		c.setProcess(nil, "")
		c.report(observation{Status: Status{State: Stopped, Reason: "waiting for it to exit"}, stopping: true})
		c.terminate(cmd.Process, group, exited)
	}
	if last := output.close(); last != "" {
		return fmt.Errorf("%s ended with %s: %s", program, cmd.ProcessState, last)
	}
	return fmt.Errorf("%s ended with %s", program, cmd.ProcessState)
}

func (c *child) terminate(leader *os.Process, group subprocess.Group, exited <-chan struct{}) {
	deadline := time.Now().Add(c.settings.StopTimeout)
	// The leader may have left its group, and must not get the signal twice.
	if id, err := syscall.Getpgid(leader.Pid); err == nil && id != group.ID {
		_ = leader.Signal(syscall.SIGTERM)
	}
	group.Signal(syscall.SIGTERM)
	select {
	case <-exited:
	case <-time.After(time.Until(deadline)):
		c.log.Warn("still there after SIGTERM; killing it", "stop_timeout", c.settings.StopTimeout)
		_ = leader.Kill()
		<-exited
	}
	group.End(context.Background(), deadline)
}

func (c *child) setProcess(process *os.Process, invocation string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.process, c.invocation = process, invocation
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
