package main

import (
	"context"
	"crypto/tls"
	"io"
	"time"

	"github.com/whorl-agent/whorl/agent"
	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
)

// main.go calls every function and method of the release. This file names every
// constant and field, each with its type, for the compiler to check.

var (
	_ fingerprint.Watcher = new(seats)
	_ error               = new(api.Error)
	_                     = []api.RolloutState{api.RolloutComplete, api.RolloutErroring, api.RolloutInProgress, api.RolloutWaiting}
	_                     = []api.RolloutAction{api.RolloutDelete, api.RolloutPause, api.RolloutResume, api.RolloutRetry}
	_                     = []client.State{client.StateAbsent, client.StateDegraded, client.StateDisabled, client.StateFailing, client.StateOK, client.StateStale, client.StateStarting}
)

func is[T any](...*T) {}

func _(v agent.Options) {
	is[[]string](&v.ConfigPaths, &v.NVMLHelper)
	is[map[string]fingerprint.Fingerprinter](&v.Fingerprinters)
	is[string](&v.InstanceID, &v.LogLevel, &v.Root)
	is[io.Writer](&v.LogOutput)
	is[*bool](&v.SeamlessUpgrades)
	is[func(ctx context.Context, handedOver <-chan int) (pid int, err error)](&v.StartSuccessor)
}

func _(v api.Config) {
	is[string](&v.Address, &v.Token)
	is[*tls.Config](&v.TLS)
}

func _(v api.Daemon) {
	is[string](&v.Invocation, &v.Name, &v.Reason, &v.State)
	is[time.Time](&v.Started)
}

func _(v api.DaemonUpdate) {
	is[*api.Daemon](&v.Daemon)
	is[string](&v.Error, &v.Progress)
}

func _(v api.Error) {
	is[string](&v.Message)
	is[int](&v.Status)
}

func _(v api.FleetNode) {
	is[bool](&v.AllowRollouts)
	is[string](&v.Error, &v.Name)
	is[map[string]string](&v.Facts)
}

func _(v api.Forgotten) {
	is[string](&v.Node)
	is[[]string](&v.Released)
}

func _(v api.PlannedNode) {
	is[string](&v.Name, &v.Skipped)
	is[[]string](&v.Steps)
}

func _(v api.Published) {
	is[string](&v.Fact, &v.Name, &v.Value)
}

func _(v api.RolloutNode) {
	is[string](&v.Error, &v.FailedStep, &v.Name, &v.Running, &v.Stage, &v.Version)
	is[int](&v.Failures)
	is[bool](&v.HasPlace, &v.Live)
	is[api.RolloutState](&v.State)
}

func _(v api.RolloutPlan) {
	is[int](&v.Budget)
	is[string](&v.Change, &v.Package, &v.Version)
	is[[]api.PlannedNode](&v.Nodes)
}

func _(v api.RolloutRequest) {
	is[string](&v.Content, &v.File)
	is[bool](&v.DryRun, &v.Force)
}

func _(v api.RolloutStatus) {
	is[int](&v.Budget, &v.Revision)
	is[bool](&v.ConfigPending, &v.Deleting, &v.Done, &v.Paused)
	is[[]api.RolloutNode](&v.Nodes)
	is[string](&v.Package, &v.Version)
	is[[]string](&v.WaitingFor)
}

func _(v api.StepOutput) {
	is[string](&v.Error, &v.Node, &v.Output, &v.Step)
}

func _(v api.Upgraded) {
	is[int](&v.PID)
}

func _(v client.Change) {
	is[string](&v.Key)
	is[*string](&v.New, &v.Old)
}

func _(v client.Event) {
	is[[]client.Change](&v.Changes)
	is[uint64](&v.Index)
	is[time.Time](&v.Time)
	is[string](&v.Trigger)
	is[bool](&v.Truncated)
}

func _(v client.Node) {
	is[map[string]string](&v.Attributes)
	is[map[string]client.Status](&v.Fingerprinters)
	is[uint64](&v.Index)
	is[string](&v.Name)
	is[map[string]client.PublisherStatus](&v.Publishers)
}

func _(v client.Plan) {
	is[string](&v.NodeName)
	is[bool](&v.ReloadOnly)
	is[[]client.Source](&v.Sources)
	is[time.Duration](&v.StaleAfter)
}

func _(v client.PublisherStatus) {
	is[time.Time](&v.BehindSince, &v.LastSuccess)
	is[string](&v.Error)
	is[client.State](&v.State)
	is[[]string](&v.Warnings)
}

func _(v client.Report) {
	is[[]client.Change](&v.Changes)
	is[string](&v.Error)
	is[uint64](&v.Index)
	is[[]string](&v.RestartRequired, &v.Warnings)
}

func _(v client.Source) {
	is[fingerprint.Fingerprinter](&v.Fingerprinter)
	is[string](&v.Name)
	is[bool](&v.Slow)
	is[time.Duration](&v.Timeout)
}

func _(v client.Status) {
	is[string](&v.Error)
	is[client.State](&v.State)
	is[bool](&v.Unread)
	is[[]string](&v.Warnings)
}

func _(v fingerprint.Hints) {
	is[time.Duration](&v.Interval)
	is[bool](&v.Network)
	is[[]string](&v.Paths, &v.Subsystems)
	is[<-chan struct{}](&v.Wake)
}

func _(v fingerprint.Result) {
	is[map[string]string](&v.Facts)
	is[time.Duration](&v.RecheckAfter)
	is[[]string](&v.Warnings)
}
