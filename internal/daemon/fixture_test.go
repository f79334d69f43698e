package daemon

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestMain(m *testing.M) {
	// As the whorl command does. Under nohup, the children would inherit an ignored SIGHUP.
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	goleak.VerifyTestMain(m)
}

// fixture is a supervisor on a real store, with one slow source, "disk", that the test sets.
type fixture struct {
	*Supervisor
	t       *testing.T
	dir     string
	manager *client.FingerprintManager

	diskMu sync.Mutex // held to keep the source from answering
	disk   map[string]string
}

func newFixture(t *testing.T) *fixture {
	r := &fixture{t: t, dir: t.TempDir(), manager: client.NewFingerprintManager(nil), disk: map[string]string{}}
	r.Supervisor = New(r.manager.Store(), hclog.NewNullLogger(), func() {})
	testenv.Must(t, r.Open(r.dir))
	t.Cleanup(r.manager.Close)
	t.Cleanup(r.Close)
	return r
}

func (r *fixture) refingerprint() *client.Round {
	return r.manager.Reload("test", client.Plan{Sources: []client.Source{{Name: "disk", Slow: true,
		Fingerprinter: fingerprint.Func(func(context.Context) (fingerprint.Result, error) {
			r.diskMu.Lock()
			defer r.diskMu.Unlock()
			if r.disk == nil {
				return fingerprint.Result{}, errors.New("no answer")
			}
			return fingerprint.Result{Facts: maps.Clone(r.disk)}, nil
		})}}})
}

func (r *fixture) set(key, value string) {
	r.t.Helper()
	r.diskMu.Lock()
	r.disk[key] = value
	r.diskMu.Unlock()
	_, err := r.refingerprint().Wait(r.t.Context())
	testenv.Must(r.t, err)
}

func (r *fixture) configure(settings string) {
	r.t.Helper()
	path := testenv.Write(r.t, filepath.Join(r.dir, "whorl.hcl"), strings.ReplaceAll(settings, "$DIR", r.dir))
	cfg, err := config.Load(config.Options{Paths: []string{path}})
	testenv.Must(r.t, err)
	r.Configure(&cfg.All)
}

// program writes $DIR/prog.
func (r *fixture) program(body string) {
	testenv.Script(r.t, filepath.Join(r.dir, "prog"), "cd "+r.dir+"\n"+body)
}

func (r *fixture) touch(name string) { testenv.Write(r.t, filepath.Join(r.dir, name), "") }

// words returns a file's lines, joined by spaces.
func (r *fixture) words(name string) string {
	data, _ := os.ReadFile(filepath.Join(r.dir, name))
	return strings.Join(strings.Fields(string(data)), " ")
}

func (r *fixture) expect(name, state, reason string) (status Status) {
	r.t.Helper()
	testenv.Eventually(r.t, name+" is "+state+" with "+reason, func() bool {
		status, _ = r.Status(name)
		return status.State == state && strings.Contains(status.Reason, reason)
	})
	return status
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}
