package fleet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type facts = map[string]string

// shared stands in for etcd. Its leases expire when a test revokes them.
type shared struct {
	*kv.Local
	away              atomic.Bool
	commits, renewals atomic.Int64
}

var errAway = errors.New("the store is away")

func (s *shared) Get(ctx context.Context, key string) (kv.Entry, error) {
	if s.away.Load() {
		return kv.Entry{}, errAway
	}
	return s.Local.Get(ctx, key)
}

func (s *shared) Renew(ctx context.Context, lease kv.Lease) error {
	if s.away.Load() {
		return errAway
	}
	s.renewals.Add(1)
	return s.Local.Renew(ctx, lease)
}

func (s *shared) Commit(ctx context.Context, guards []kv.Guard, ops ...kv.Op) (bool, error) {
	s.commits.Add(1)
	return s.Local.Commit(ctx, guards, ops...)
}

type machine struct {
	*Member
	t       *testing.T
	store   *shared
	cfg     setting.All
	manager *client.FingerprintManager
}

// scenario runs in fake time, with a machine "a" that has joined.
func scenario(t *testing.T, test func(*testing.T, *machine)) {
	testenv.FakeTime(t, func(t *testing.T) {
		test(t, newMachine(t, &shared{Local: kv.NewLocal()}, "uuid-1").start())
	})
}

// newMachine is named "a", as all are until a test renames one.
func newMachine(t *testing.T, store *shared, uuid string) *machine {
	m := &machine{t: t, store: store, manager: client.NewFingerprintManager(nil), cfg: setting.All{
		Name: "a", StateDir: t.TempDir(), Root: testenv.Tree(t, map[string]string{"sys/class/dmi/id/product_uuid": uuid}),
		Fleet: setting.Fleet{Endpoints: []string{"unused"}, LeaseTTL: 30 * time.Second},
	}}
	t.Cleanup(m.manager.Close)
	m.set(facts{"unique.hostname": "host-" + uuid})
	return m
}

func (m *machine) set(now facts) {
	source := fingerprint.Func(func(context.Context) (fingerprint.Result, error) { return fingerprint.Result{Facts: now}, nil })
	m.manager.Reload("test", client.Plan{Sources: []client.Source{{Name: "test", Fingerprinter: source}}})
	synctest.Wait()
}

func (m *machine) start() *machine {
	var err error
	m.Member, err = open(&m.cfg, m.manager.Store(), m.store, hclog.NewNullLogger())
	testenv.Must(m.t, err)
	m.t.Cleanup(m.Close)
	synctest.Wait()
	return m
}

func (m *machine) lease() kv.Lease {
	identity, _ := m.Identity()
	return identity.Lease
}

func (m *machine) expect(name, failure string) {
	m.t.Helper()
	synctest.Wait()
	identity, _ := m.Identity()
	if status := m.Status(); identity.Name != name || !strings.Contains(status.Error, failure) || (status.State == client.StateOK) != (failure == "") {
		m.t.Fatalf("identity %+v, status %+v; want the name %q and the failure %q", identity, status, name, failure)
	}
}

func (m *machine) expectFleet(want ...Record) {
	m.t.Helper()
	synctest.Wait()
	for i := range want {
		want[i].RolloutFormat = RolloutFormat
	}
	var got []Record
	testenv.Must(m.t, Each(m.t.Context(), m.Current(m.t.Context()), func(r Record) bool { got = append(got, r); return true }))
	if diff := cmp.Diff(want, got); diff != "" {
		m.t.Fatal(diff)
	}
}

func TestIdleMemberOnlyRenews(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		a.set(facts{"unique.hostname": "host-uuid-1", "daemon.x.state": "running", "imex.ready": "true"})
		time.Sleep(time.Hour + time.Second)
		if commits, renewals := a.store.commits.Load(), a.store.renewals.Load(); commits != 1 || renewals != 360 {
			t.Errorf("%d commits and %d renewals in an hour; want 1 and 360", commits, renewals)
		}
	})
}

func TestFlappingIsDamped(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		for i := range 600 {
			a.set(facts{"n": fmt.Sprint(i)})
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(minWriteInterval)
		a.expectFleet(Record{Name: "a", Facts: facts{"n": "599"}})
		if commits := a.store.commits.Load(); commits > 20 {
			t.Errorf("%d commits in a minute", commits)
		}
	})
}

func TestRestartAdoptsTheLease(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		lease := a.lease()
		a.Close()
		a.start().expect("a", "")
		if a.lease() != lease || a.store.commits.Load() != 1 || a.store.renewals.Load() != 1 {
			t.Errorf("lease %d (was %d), %d commits, %d renewals", a.lease(), lease, a.store.commits.Load(), a.store.renewals.Load())
		}

		a.Close()
		a.cfg.Fleet.LeaseTTL = time.Hour
		a.start().expect("a", "")
		testenv.Must(t, a.store.Revoke(t.Context(), lease))
		if live, _ := IsLive(t.Context(), a.store, "a"); !live {
			t.Error("after a change of lease_ttl, the record stayed on the old lease")
		}
	})
}

func TestFirstKeepsTheName(t *testing.T) {
	for name, copyState := range map[string]bool{"lost or other state_dir": false, "clone of a running machine": true} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, a *machine) {
				b := newMachine(t, a.store, "uuid-2")
				if copyState {
					testenv.Must(t, os.CopyFS(b.cfg.StateDir, os.DirFS(a.cfg.StateDir)))
				}
				b.start()
				time.Sleep(time.Hour)
				a.expect("a", "")
				b.expect("", `the name "a" is held by another machine (host-uuid-1)`)

				a.Close()
				testenv.Must(t, a.store.Revoke(t.Context(), a.lease()))
				time.Sleep(10 * time.Second)
				b.expect("a", "")
				a.start().expect("", "(host-uuid-2)")
			})
		})
	}
}

func TestClonesOfAStoppedMachine(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		a.Close()
		testenv.Must(t, a.store.Revoke(t.Context(), a.lease()))
		twin := newMachine(t, a.store, "uuid-1")
		testenv.Must(t, os.CopyFS(twin.cfg.StateDir, os.DirFS(a.cfg.StateDir)))
		a.start().expect("a", "")
		twin.start().expect("", "held by another machine")
	})
}

func TestOutageKeepsTheIdentityAndExpiryRenewsIt(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		before, changed := a.Identity()
		a.store.away.Store(true)
		time.Sleep(time.Hour)
		a.expect("a", errAway.Error())
		a.store.away.Store(false)
		time.Sleep(10 * time.Second)
		a.expect("a", "")
		if _, still := a.Identity(); still != changed {
			t.Fatal("an outage changed the identity")
		}

		testenv.Must(t, a.store.Revoke(t.Context(), before.Lease))
		<-changed
		a.expect("a", "")
		if a.lease() == before.Lease {
			t.Error("it kept the expired lease")
		}
		a.expectFleet(Record{Name: "a", Facts: facts{"unique.hostname": "host-uuid-1"}})
	})
}

func TestConfigure(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		a.set(facts{})
		a.cfg.Name, a.cfg.Fleet.AllowRollouts = "rack 1/é", true
		a.Configure(&a.cfg)
		a.expect("rack 1/é", "")
		a.expectFleet(Record{Name: "rack 1/é", AllowRollouts: true, Facts: facts{}})
		for name, want := range map[string]bool{"a": true, "rack 1": true, "rack 1/é": false} {
			if held, err := a.store.Commit(t.Context(), []kv.Guard{Absent(name)}); held != want || err != nil {
				t.Errorf("Absent(%q) = %t, %v", name, held, err)
			}
		}
	})
}

func TestOversizedFactsAreLeftOut(t *testing.T) {
	scenario(t, func(_ *testing.T, a *machine) {
		a.set(facts{"cpu.arch": "arm64", "raid.log": strings.Repeat("x", maxRecord)})
		a.expect("a", `over 256 KiB, so its fleet record holds none; shorten those under "raid."`)
		a.expectFleet(Record{Name: "a", Facts: facts{}})
		a.set(facts{"cpu.arch": "arm64"})
		time.Sleep(time.Second)
		a.expectFleet(Record{Name: "a", Facts: facts{"cpu.arch": "arm64"}})
	})
}

func TestNewerFormatsAreNotOverwritten(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		a.Close()
		_, err := a.store.Local.Commit(t.Context(), nil, kv.Op{Key: "nodes/a", Value: []byte(`{"format": 2}`), Lease: a.lease()})
		testenv.Must(t, err)
		a.start().expect("", "upgrade whorl")
		if Each(t.Context(), a.store, func(Record) bool { return true }) == nil {
			t.Error("a rollout would take the readable records for the whole fleet")
		}

		testenv.Write(t, filepath.Join(a.cfg.StateDir, "member.json"), `{"format": 2}`)
		if _, err := Open(&a.cfg, a.manager.Store(), hclog.NewNullLogger()); err == nil {
			t.Error("it opened a newer member.json")
		}
	})
}

func TestFleetOfOneWritesNoFile(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		a := newMachine(t, nil, "uuid-1")
		a.cfg.Fleet.Endpoints = nil
		var err error
		a.Member, err = Open(&a.cfg, a.manager.Store(), hclog.NewNullLogger())
		testenv.Must(t, err)
		defer a.Close()
		a.set(facts{"n": "1"})
		a.expect("a", "")
		a.expectFleet(Record{Name: "a", Facts: facts{"n": "1"}})
		if written, _ := os.ReadDir(a.cfg.StateDir); len(written) > 0 {
			t.Errorf("it wrote %v", written)
		}
	})
}

func TestARefusedNameWakesWhoeverWaitsForIt(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		b := newMachine(t, a.store, "uuid-2")
		a.store.away.Store(true)
		_, changed := b.start().Identity()
		a.store.away.Store(false)
		select {
		case <-changed:
		case <-time.After(time.Second):
			t.Error("nobody was woken")
		}
		b.expect("", "held by another machine")
	})
}

func TestLastOutage(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		time.Sleep(time.Hour + time.Second)
		if last := a.LastOutage(); !last.IsZero() {
			t.Errorf("an outage at %s", last)
		}
		a.store.away.Store(true)
		time.Sleep(a.cfg.Fleet.LeaseTTL * 2 / 3)
		if ago := time.Since(a.LastOutage()); ago != 0 {
			t.Errorf("an outage that goes on was %s ago", ago)
		}
		a.store.away.Store(false)
		time.Sleep(time.Minute)
		if ago := time.Since(a.LastOutage()); ago < 50*time.Second || ago > time.Minute {
			t.Errorf("an outage that ended a minute ago was %s ago", ago)
		}
	})
}
