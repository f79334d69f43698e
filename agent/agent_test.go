package agent

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newAgent(t *testing.T, settings string, extra map[string]fingerprint.Fingerprinter) *Agent {
	t.Helper()
	dir := t.TempDir()
	path := testenv.Write(t, filepath.Join(dir, "whorl.hcl"), fmt.Sprintf("state_dir = %q\nrun_dir = %[1]q\n%s", dir, settings))
	a, err := New(Options{ConfigPaths: []string{path}, Fingerprinters: extra, LogOutput: io.Discard})
	testenv.Must(t, err)
	return a
}

// run returns once the agent is ready, with a function that stops it.
func run(t *testing.T, a *Agent) func() {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- a.Run(ctx) }()
	stop := sync.OnceFunc(func() {
		cancel()
		testenv.Must(t, <-ended)
	})
	select {
	case <-a.Ready():
	case err := <-ended:
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return stop
}

func TestAThousandReloadsLeaveNothingBehind(t *testing.T) {
	if !testenv.Isolate(t) { // so that no link comes or goes
		return
	}
	networks := testenv.Tree(t, map[string]string{
		"10-a.conflist": `{"cniVersion":"1.0.0","name":"a","plugins":[{"type":"bridge"}]}`, "20-bad.conf": "{"})
	a := newAgent(t, fmt.Sprintf("client { cni_config_dir = %q, cni_path = %q }", networks, testenv.CNIPlugins(t)), nil)
	run(t, a)

	type usage struct {
		index                   uint64
		goroutines, descriptors int
		heap                    int64
	}
	measure := func() usage {
		descriptors, err := os.ReadDir("/proc/self/fd")
		testenv.Must(t, err)
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return usage{a.Store().Node().Index, runtime.NumGoroutine(), len(descriptors), int64(stats.HeapAlloc)}
	}
	reload := func(times int) {
		for range times {
			if report, err := a.Reload(t.Context()); err != nil || len(report.Changes) != 0 || len(report.Warnings) == 0 {
				t.Fatalf("report %+v, error %v", report, err)
			}
		}
	}
	reload(50)
	before := measure()
	reload(1000)
	testenv.Eventually(t, fmt.Sprintf("usage is back at %+v (now %+v)", before, measure()), func() bool {
		now := measure()
		// A leak of 200 bytes a reload would show.
		return now.index == before.index && now.goroutines <= before.goroutines && now.descriptors <= before.descriptors && now.heap-before.heap < 200_000
	})
}

type closable struct {
	fingerprint.Func
	closed atomic.Int32
}

func (c *closable) Close() error {
	c.closed.Add(1)
	return nil
}

func nothing(context.Context) (fingerprint.Result, error) { return fingerprint.Result{}, nil }

func TestAFingerprinterIsClosedOnceAtTheEnd(t *testing.T) {
	mine := &closable{Func: nothing}
	a := newAgent(t, "", map[string]fingerprint.Fingerprinter{"mine": mine})
	stop := run(t, a)
	if _, err := a.Reload(t.Context()); err != nil || mine.closed.Load() != 0 {
		t.Errorf("after a reload: error %v, closed %d times", err, mine.closed.Load())
	}
	stop()
	if _, err := a.Reload(t.Context()); err == nil || mine.closed.Load() != 1 {
		t.Errorf("after the stop: error %v, closed %d times", err, mine.closed.Load())
	}
}

func TestABuiltInNameIsRefused(t *testing.T) {
	_, err := New(Options{ConfigPaths: []string{t.TempDir()}, Fingerprinters: map[string]fingerprint.Fingerprinter{"cni": fingerprint.Func(nothing)}})
	if err == nil || !strings.Contains(err.Error(), `two fingerprinters are named "cni"`) {
		t.Errorf("error = %v", err)
	}
}

func TestAReloadStartsAfterTheLastRequest(t *testing.T) {
	var version atomic.Int64
	a := newAgent(t, "", map[string]fingerprint.Fingerprinter{"mine": fingerprint.Func(func(context.Context) (fingerprint.Result, error) {
		return fingerprint.Result{Facts: map[string]string{"mine.version": fmt.Sprint(version.Load())}}, nil
	})})
	run(t, a)
	for range 20 {
		for range 100 {
			version.Add(1)
			a.RequestReload("test")
			runtime.Gosched()
		}
		testenv.Eventually(t, "the last version is read", func() bool {
			return a.Store().Node().Attributes["mine.version"] == fmt.Sprint(version.Load())
		})
	}
}

func TestAReloadThatHangsHoldsUpNoHandover(t *testing.T) {
	old := newAgent(t, "seamless_upgrades = true", nil)
	readConfig, hung, deadMount := old.readConfig, make(chan struct{}, 2), make(chan struct{})
	defer close(deadMount)
	old.readConfig = func() (*config.Config, error) {
		hung <- struct{}{}
		<-deadMount
		return readConfig()
	}
	stopOld := run(t, old)
	old.RequestReload("test")
	<-hung

	successor, err := New(Options{ConfigPaths: []string{filepath.Join(old.stateDir, "whorl.hcl")}, LogOutput: io.Discard})
	testenv.Must(t, err)
	run(t, successor)()
	testenv.Eventually(t, "the old agent has taken over again", old.server.Active)
	stopOld()
}
