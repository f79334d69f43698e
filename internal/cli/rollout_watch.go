package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/printable"
	"github.com/whorl-agent/whorl/internal/retry"
)

const (
	// failuresToGiveUp lets -watch wait through a short failure.
	failuresToGiveUp = 3
	watchPause       = 250 * time.Millisecond
	barWidth         = 30
)

func watchFlags() []cli.Flag {
	timeout := timeoutFlag()
	timeout.Value, timeout.Usage = 0, "with -watch, "+timeout.Usage
	return remoteFlags(&cli.BoolFlag{Name: "watch", Usage: "follow it; exit 0 when it is done, or 1 when a step keeps failing or it is undone meanwhile"}, timeout)
}

// watchRollouts starts from what its caller knows, since a deletion may end before the first poll.
func (a *app) watchRollouts(ctx context.Context, cmd *cli.Command, last []api.RolloutStatus) error {
	ctx, cancel := within(ctx, cmd.Duration("timeout"))
	defer cancel()
	bar := progressBar{printer: a.err}
	seen := false
	var undone error

	err := withReconnect(ctx, cmd, func(agent *api.Client) error {
		defer a.warnOfLostRollouts(ctx, agent)
		defer bar.end()
		for {
			asked := time.Now()
			statuses, err := rolloutStatuses(ctx, cmd, agent)
			if refusal, refused := errors.AsType[*api.Error](err); refused && refusal.Status == http.StatusNotFound && len(last) > 0 {
				statuses, err = nil, nil
			}
			if err != nil {
				return err
			}
			if name := vanished(last, statuses); name != "" {
				return fmt.Errorf("the rollout of %q is gone before it was done; it was deleted meanwhile, or its record was lost", name)
			}
			if len(statuses) > 0 && !reflect.DeepEqual(last, statuses) {
				bar.show(statuses)
			}
			undone = cmp.Or(undone, undoneSince(last, statuses))
			// A failure must last two polls, so that a correction that was just applied has time to run.
			_, failedBefore := watchResult(last)
			last, seen = statuses, true
			if over, err := watchResult(statuses); over && (err == nil || failedBefore != nil) {
				return err
			}
			// Each poll reads the whole fleet, so a large one is asked less often.
			if !retry.Sleep(ctx, max(watchPause, 10*time.Since(asked))) {
				return ctx.Err()
			}
		}
	}, func(err error) { bar.say("trying again: " + err.Error()) })

	bar.end()
	if seen {
		a.printRollouts(cmd, last)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("not done after %s", cmd.Duration("timeout"))
	}
	return cmp.Or(err, undone)
}

// undoneSince reports a new undo. That the undo is done is no success of what was being watched.
func undoneSince(before, now []api.RolloutStatus) error {
	for _, s := range now {
		if s.Undoes != 0 && slices.ContainsFunc(before, func(was api.RolloutStatus) bool {
			return was.Package == s.Package && was.Revision != 0 && was.Revision != s.Revision
		}) {
			return fmt.Errorf("revision %d of %s was undone; see \"whorl rollout history %[2]s\"", s.Undoes, s.Package)
		}
	}
	return nil
}

// vanished names a package that is gone, though it was neither done nor being deleted.
func vanished(before, now []api.RolloutStatus) string {
	for _, was := range before {
		if !was.Done && !was.Deleting && !slices.ContainsFunc(now, func(s api.RolloutStatus) bool { return s.Package == was.Package }) {
			return was.Package
		}
	}
	return ""
}

func watchResult(statuses []api.RolloutStatus) (over bool, err error) {
	over = true
	for _, s := range statuses {
		over = over && s.Done
		for _, n := range s.Nodes {
			if retrying := n.Live && n.Running != ""; n.Failures >= failuresToGiveUp && !retrying {
				next := "is still being retried"
				if s.Paused {
					next = "the rollout is paused"
				}
				return true, fmt.Errorf("%s keeps failing on %s, and %s; see \"whorl rollout output %s\"", n.FailedStep, n.Name, next, s.Package)
			}
		}
	}
	return over, nil
}

// progressBar redraws one line on a terminal, and adds a line for each change elsewhere.
type progressBar struct {
	*printer
	last string
}

func (b *progressBar) show(statuses []api.RolloutStatus) {
	complete, all := inState(api.RolloutComplete, statuses...)
	filled := barWidth * complete / max(all, 1)
	b.say("[" + strings.Repeat("#", filled) + strings.Repeat(".", barWidth-filled) + "] " + tally(statuses...))
}

func (b *progressBar) say(text string) {
	switch text = printable.Line(text); {
	case text == b.last:
	case b.terminal:
		fmt.Fprint(b.w, "\r\x1b[K", text)
	default:
		b.line(text)
	}
	b.last = text
}

func (b *progressBar) end() {
	if b.terminal && b.last != "" {
		b.line()
		b.last = ""
	}
}
