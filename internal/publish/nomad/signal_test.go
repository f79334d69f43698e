package nomad

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type countingDaemon struct {
	started time.Time
	signals atomic.Int64
}

func (d *countingDaemon) Process(string) (Process, <-chan struct{}) {
	return Process{Invocation: "1", Started: d.started}, nil
}

func (d *countingDaemon) Signal(context.Context, string, syscall.Signal) error {
	d.signals.Add(1)
	return nil
}

func TestSignalsAreBounded(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		manager := client.NewFingerprintManager(nil)
		defer manager.Close()
		setFacts := func(list string) {
			facts := map[string]string{}
			for fact := range strings.FieldsSeq(list) {
				key, value, _ := strings.Cut(fact, "=")
				facts["cni."+key] = value
			}
			source := fingerprint.Func(func(context.Context) (fingerprint.Result, error) { return fingerprint.Result{Facts: facts}, nil })
			_, err := manager.Reload("test", client.Plan{Sources: []client.Source{{Name: "cni", Fingerprinter: source}}}).Wait(t.Context())
			testenv.Must(t, err)
		}
		process := &countingDaemon{started: time.Now()}
		o := NewObserver(manager.Store(), process, hclog.NewNullLogger(), func() {})
		// The record is from before the process started.
		o.node = &nomadapi.Node{NodeResources: &nomadapi.NodeResources{Networks: []*nomadapi.NetworkResource{{Mode: "cni/old"}}}}
		go o.signalForNetworks(t.Context(), "nomad")
		expect := func(facts string, wait time.Duration, want int64) {
			t.Helper()
			setFacts(facts)
			time.Sleep(wait)
			if got := process.signals.Swap(0); got != want {
				t.Fatalf("with %s: %d signals in %s, want %d", facts, got, wait, want)
			}
		}

		expect("network.a.ready=true", registerWait-time.Second, 0)
		expect("network.old.ready=true network.a.ready=false", time.Hour, 0)
		expect("network.a.ready=true network.b.ready=true invalid_files=1", time.Second, 1)
		expect("network.a.ready=true network.b.ready=true invalid_files=1", 2*time.Minute, maxSignals-1)
		if result, _ := o.Fingerprint(t.Context()); len(result.Warnings) != 2 || result.Facts["nomad.network.a.loaded"] != "false" {
			t.Errorf("after the last signal: %+v", result)
		}
		for range 10 {
			expect("", time.Minute, 0)
			expect("network.a.ready=true invalid_files=1", time.Minute, 0)
		}
		expect("network.a.ready=true invalid_files=0", time.Hour, maxSignals)

		for i := range 600 {
			setFacts(fmt.Sprint("network.a.ready=true network.a.digest=", i))
			time.Sleep(time.Second)
		}
		if got := process.signals.Load(); got < 10 || got > signalBurst+10 {
			t.Errorf("a config that changed every second for 10 minutes cost %d signals", got)
		}
	})
}
