// Command embedder was written for the release 8cceb0d. It runs an agent and a
// fingerprint manager in the directory that it is given, and prints what they do.
//
// Do not edit it to follow a change: a program like it in a user's hands would break.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/whorl-agent/whorl/agent"
	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	manage(ctx, filepath.Join(os.Args[1], "manager"))
	embed(ctx, os.Args[1])
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// seats reports one key under its own name and one outside it.
type seats struct {
	count atomic.Int64
	wake  chan struct{}
}

func (s *seats) Fingerprint(context.Context) (fingerprint.Result, error) {
	if s.count.Load() < 0 {
		return fingerprint.Result{}, errors.New("no answer")
	}
	return fingerprint.Result{Facts: map[string]string{"seats.count": fmt.Sprint(s.count.Load()), "vendor.name": "acme"}}, nil
}

func (s *seats) Watch() fingerprint.Hints { return fingerprint.Hints{Wake: s.wake} }

func (s *seats) Close() error {
	fmt.Println("closed")
	return nil
}

func manage(ctx context.Context, dir string) {
	manager := client.NewFingerprintManager(nil)
	defer manager.Close()
	source := new(seats)
	round := manager.Reload("start", client.Plan{NodeName: "n", StaleAfter: time.Hour, Sources: []client.Source{
		{Name: "seats", Fingerprinter: fingerprint.Func(source.Fingerprint), Timeout: time.Minute},
	}})
	must(round.Wait(ctx))
	check(os.Mkdir(dir, 0o700))
	check(manager.Persist(dir))
	before := manager.Store().Node()

	source.count.Store(2)
	manager.Refresh("seats", "by hand")
	after := manager.Store().Wait(ctx, before.Index)
	for _, change := range client.Diff(before.Attributes, after.Attributes) {
		fmt.Println("manager:", after.Name, change.Key, *change.Old, *change.New)
	}
	events, _ := manager.Store().Since(before.Index)
	fmt.Println("trigger:", events[0].Trigger, "timed:", len(manager.Durations()))
	manager.Release()
}

func embed(ctx context.Context, dir string) {
	source := &seats{wake: make(chan struct{}, 1)}
	// A later whorl may have a built-in source of one of these names.
	fingerprinters := map[string]fingerprint.Fingerprinter{"seats": source}
	for _, name := range []string{"check", "whorl"} {
		fingerprinters[name] = fingerprint.WithHints(fingerprint.Func(func(context.Context) (fingerprint.Result, error) {
			return fingerprint.Result{Facts: map[string]string{name + ".version": "mine"}}, nil
		}), fingerprint.Hints{Interval: time.Hour})
	}
	options := agent.Options{ConfigPaths: []string{filepath.Join(dir, "whorl.d")}, Fingerprinters: fingerprinters, LogOutput: io.Discard}
	once := must(agent.Fingerprint(ctx, agent.Options{ConfigPaths: options.ConfigPaths, Fingerprinters: map[string]fingerprint.Fingerprinter{"check": fingerprinters["check"]}}))
	fmt.Println("once:", once.Attributes["kernel.name"], once.Attributes["check.version"])

	a := must(agent.New(options))
	running, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		check(a.Run(running))
		close(stopped)
	}()
	<-a.Ready()
	facts := a.Store().Node().Attributes
	fmt.Println("ready:", facts["seats.count"], facts["vendor.name"], facts["check.version"], facts["whorl.version"])

	c := must(api.New(api.Config{Address: "unix://" + a.SocketPath()}))
	defer c.Close()
	source.count.Store(1)
	source.wake <- struct{}{}
	node := must(c.Node(ctx))
	for node.Attributes["seats.count"] != "1" {
		node = must(c.WaitNode(ctx, node.Index, time.Minute))
	}
	source.count.Store(-1)
	must(a.Reload(ctx))
	node, _ = a.Store().Watch()
	fmt.Println("failed:", node.Attributes["seats.count"], node.Fingerprinters["seats"].State, node.Fingerprinters["seats"].Error)
	source.count.Store(3)
	a.RequestReload("embedder")
	awaitFact(ctx, c, "seats.count", "3")
	fmt.Printf("reload: %q\n", must(c.Reload(ctx)).Error)

	useDaemons(ctx, c)
	useRollouts(ctx, c)
	fmt.Println("publishers:", len(must(c.Published(ctx))))
	_, err := c.Upgrade(ctx)
	fmt.Println("upgrade refused:", errors.As(err, new(*api.Error)), "health:", c.Health(ctx))
	stop()
	<-stopped
	fmt.Println("unreachable:", errors.Is(c.Health(ctx), api.ErrUnreachable))
}

func awaitFact(ctx context.Context, c *api.Client, key, value string) {
	for event, err := range c.Changes(ctx, 0, true) {
		check(err)
		for _, change := range event.Changes {
			if change.Key == key && change.New != nil && *change.New == value {
				return
			}
		}
	}
}

func useDaemons(ctx context.Context, c *api.Client) {
	first, second := must(c.EnsureDaemon(ctx, "d", nil)), must(c.RestartDaemon(ctx, "d", func(string) {}))
	must(c.StopDaemon(ctx, "d", nil))
	fmt.Println("daemon:", must(c.Daemons(ctx))[0].Name, first.State, first.Invocation != second.Invocation, must(c.Daemon(ctx, "d")).State)
}

func useRollouts(ctx context.Context, c *api.Client) {
	plan := must(c.ApplyRollout(ctx, api.RolloutRequest{File: "p.hcl", Content: `package "p" { version = "1.0.0" }`}))
	awaitFact(ctx, c, "package.p.state", string(api.RolloutComplete))
	check(c.ChangeRollout(ctx, "p", api.RolloutPause))
	fmt.Println("rollout:", plan.Package, must(c.Rollouts(ctx))[0].Version, must(c.Rollout(ctx, "p")).Paused, len(must(c.RolloutOutput(ctx, "p"))))
	_, err := c.ForgetNode(ctx, "solo")
	fmt.Println("fleet:", must(c.FleetNodes(ctx))[0].Name, "forgetting a live node refused:", errors.As(err, new(*api.Error)))
}
