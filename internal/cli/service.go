package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/agent"
	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/retry"
)

const (
	// successorVariable holds the instance id of an agent that "whorl upgrade" started.
	// Such an agent writes why it failed to successorReport.
	successorVariable = "WHORL_SUCCESSOR"
	successorReport   = 3
	upgradeTimeout    = 2 * time.Minute
)

func seamlessFlags() []cli.Flag {
	return []cli.Flag{
		&cli.BoolFlag{Name: "seamless-upgrades", Usage: "use a socket for each instance, so that an agent can take over from a running one", Sources: cli.EnvVars("WHORL_SEAMLESS_UPGRADES")},
		&cli.StringFlag{Name: "instance-id", Usage: "the instance's `ID`, with seamless upgrades", Sources: cli.EnvVars("POD_UID")},
	}
}

// seamlessSwitch is nil where the config decides.
func seamlessSwitch(cmd *cli.Command) *bool {
	if !cmd.IsSet("seamless-upgrades") {
		return nil
	}
	return new(cmd.Bool("seamless-upgrades"))
}

// asSuccessor sets up an agent that "whorl upgrade" started, and returns where it reports a
// failure. Any other agent's report is discarded.
func asSuccessor(options *agent.Options) io.Writer {
	id := os.Getenv(successorVariable)
	if id == "" {
		return io.Discard
	}
	_ = os.Unsetenv(successorVariable)
	syscall.CloseOnExec(successorReport)
	options.InstanceID, options.SeamlessUpgrades = id, new(true)
	return os.NewFile(successorReport, "report")
}

// installedPath is the path that this process was started by, links unresolved, so
// that it leads to whatever has been installed there since.
func installedPath() string {
	running, _ := os.Executable()
	named, err := exec.LookPath(os.Args[0])
	if err != nil {
		return running
	}
	a, errA := os.Stat(running)
	b, errB := os.Stat(named)
	if named, err = filepath.Abs(named); errors.Join(err, errA, errB) != nil || !os.SameFile(a, b) {
		return running
	}
	return named
}

// successorStarter returns [agent.Options.StartSuccessor]. exit ends this process's agent.
func successorStarter(exit func()) func(context.Context, <-chan int) (int, error) {
	binary := installedPath()
	return func(_ context.Context, handedOver <-chan int) (int, error) {
		reports, report, err := os.Pipe()
		if err != nil {
			return 0, err
		}
		defer reports.Close()
		cmd := exec.Command(binary, os.Args[1:]...)
		cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdout, os.Stderr, []*os.File{report}
		cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "WATCHDOG_PID=") })
		cmd.Env = append(cmd.Env, successorVariable+"="+strings.ToLower(rand.Text()[:10]))
		if err := errors.Join(cmd.Start(), report.Close()); err != nil {
			return 0, fmt.Errorf("cannot start the successor, so the running agent stays: %w", err)
		}
		ended := make(chan error, 1)
		go func() { ended <- cmd.Wait() }()

		select {
		case pid := <-handedOver:
			_, _ = systemd.SdNotify(false, fmt.Sprintf("MAINPID=%d\n%s", pid, systemd.SdNotifyWatchdog))
			exit()
			return pid, nil
		case <-time.After(upgradeTimeout):
			_ = cmd.Process.Kill()
			return 0, fmt.Errorf("%s was not ready within %s, so the running agent stays; see its log", binary, upgradeTimeout)
		case <-ended:
			_ = reports.SetReadDeadline(time.Now().Add(time.Second))
			cause, _ := io.ReadAll(io.LimitReader(reports, 16<<10))
			return 0, fmt.Errorf("%s%s ended with %s, so the running agent stays", cause, binary, cmd.ProcessState)
		}
	}
}

// notifySystemd does nothing outside a unit with Type=notify. It notifies the watchdog only while
// the agent answers on its socket.
func notifySystemd(ctx context.Context, running *agent.Agent) {
	select {
	case <-running.Ready():
	case <-ctx.Done():
		return
	}
	_, _ = systemd.SdNotify(false, systemd.SdNotifyReady)
	limit, _ := systemd.SdWatchdogEnabled(false)
	self, err := api.New(api.Config{Address: "unix://" + running.SocketPath()})
	for limit > 0 && err == nil && retry.Sleep(ctx, limit/3) {
		if self.Health(ctx) == nil {
			_, _ = systemd.SdNotify(false, systemd.SdNotifyWatchdog)
		}
		self.Close()
	}
}

func (a *app) upgradeCommand() *cli.Command {
	return &cli.Command{
		Name:        "upgrade",
		Usage:       "have the agent hand over to the binary that is now installed, with no gap",
		Description: examples("whorl upgrade"),
		Flags:       remoteFlags(),
		Action: withAgent(0, func(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
			upgraded, err := agent.Upgrade(ctx)
			switch {
			case err != nil:
			case cmd.Bool("json"):
				printJSON(a.out, upgraded)
			default:
				a.out.line(fmt.Sprintf("The new agent, pid %d, has taken over.", upgraded.PID))
			}
			return err
		}),
	}
}
