package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// Each directory of testdata/stored holds what one format version had written when its
// agent was killed in the middle of a rollout: the state_dir of a fleet of one, and that
// of a node on etcd, with etcd's keys. Since format 2 it also has saved faults.
// stored_record_test.go writes them. Never edit
// one: a later whorl must open it as it is.
func TestStoredFormatsStillOpen(t *testing.T) {
	t.Parallel()
	if !isolateStored(t) {
		return
	}
	fixtures, _ := filepath.Glob("testdata/stored/*/*/state")
	if len(fixtures) < 2 {
		t.Fatalf("fixtures: %q", fixtures)
	}
	for _, state := range fixtures {
		t.Run(filepath.Dir(state), func(t *testing.T) { openStored(t, filepath.Dir(state)) })
	}
}

// The fixtures lack node.json, so nothing but the file under test can tell of each fault.
func TestStoredFaultsStillOpen(t *testing.T) {
	t.Parallel()
	fixtures, _ := filepath.Glob("testdata/stored/*/faults")
	if len(fixtures) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, fixture := range fixtures {
		m := faultyMachine(t)
		testenv.Must(t, os.CopyFS(m.path("state"), os.DirFS(fixture)))
		a := m.startWithGPUs()
		a.expect("gpu.0.health=healthy", "gpu.1.health=failed", "gpu.1.reason~Xid 79", "check.xid.ok=false", "check.xid.reason~a test",
			"check.broken.ok=false", "condition.Lasting.state=failing")
		a.silentOn("corrupt")
	}
}

func TestStoredHistoriesStillOpen(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	fixtures, _ := filepath.Glob("testdata/stored/*/history/etcd.json")
	if len(fixtures) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, fixture := range fixtures {
		t.Run(fixture, func(t *testing.T) {
			etcd := startEtcd(t, 1)
			var records []fixtureKey
			testenv.Must(t, json.Unmarshal([]byte(testenv.Read(t, fixture)), &records))
			etcd[0].restore(records)
			m := fleetMachine(t, "reader", etcd.endpoints(), "")
			m.start().expectFleetHistory("left new", "live new")
			listing := m.request("GET", "/v1/fleet/nodes?gone=true&limit=2")
			contains(t, listing, `{"name":"left","allow_rollouts":false,"facts":{"meta.rack":"new"},"gone":true,"last_seen":"`)
			contains(t, listing, `"stale":["broken"]}]`)
		})
	}
}

// faultyMachine has a GPU, a check and a condition that each remember a fault.
func faultyMachine(t *testing.T) *machine {
	m := withGPUsAndKernelLog(t)
	m.configure(gpuWatching + `check "xid" { kernel_log = "Xid" }, check "broken" { file = "/broken" }
		condition "Lasting" { require = !check.broken.ok, pass_after = "1h", action = "cordon" }`)
	return m
}

func openStored(t *testing.T, fixture string) {
	m := storedMachine(t, storedDir)
	testenv.Must(t, os.CopyFS(m.dir, os.DirFS(fixture)))
	onEtcd := m.read("etcd.json") != ""
	if onEtcd {
		etcd := startEtcd(t, 1)
		m.configure(`fleet { ` + etcd.settings() + ` }`)
		var records []fixtureKey
		testenv.Must(t, json.Unmarshal([]byte(m.read("etcd.json")), &records))
		etcd[0].restore(records)
	}

	a := m.startStored()
	a.expect("package.done.state=complete", "package.done.version=1.0.0", "package.p.state=complete", "daemon.d.state=running", "imex.ready=true")
	if index, racks := a.node().Index, a.changesTo("meta.rack", 0); index <= 1000 || !slices.Equal(racks, []string{"old", "new"}) {
		t.Errorf("index %d, with the history %q", index, racks)
	}
	m.whorl(0, "rollout", "status", "done").prints("done 1.0.0 (revision 2, budget 1): 1 of 1 complete")
	if !strings.Contains(fixture, "format-1") { // that kept no history
		m.whorl(0, "rollout", "history", "done").prints("first install", "files f")
	}
	m.whorl(0, "fleet", "nodes", "meta.rack=new").prints("stored")
	contains(t, m.read("hosts"), "192.0.2.1\twhorl-imex-0001") // its slot, though the first is free
	m.awaitFile("published.json", "")                          // its block is no longer in the config

	// The node has its place still, and repeats only the step that was cut short.
	if onEtcd {
		m.expectJournal("stored", "config:a post_interrupt:a undrain:a")
		m.whorl(0, "fleet", "nodes", "meta.rack=far").prints("other")
		m.whorl(0, "rollout", "status", "p").prints("config pending", "other apply waiting")
		a.expectNow("imex.peers=192.0.2.1,192.0.2.2")
	} else {
		m.awaitJournal("stored", "undrain:b")
		m.expectJournal("stored", "config:a post_interrupt:a undrain:a drain:b config:b post_interrupt:b undrain:b")
	}
	if a.stop(); strings.Contains(a.stderr.String(), "corrupt") || strings.Contains(a.stderr.String(), "held by another machine") {
		t.Error("something was set aside, or the node did not know its own lease")
	}
}

// storedDir is fixed, since stored records hold paths.
const storedDir = "/run/stored"

// isolateStored is Isolate, with a /run of the test's own.
func isolateStored(t *testing.T) bool {
	isolated := testenv.Isolate(t)
	if isolated {
		testenv.Must(t, syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""))
	}
	return isolated
}

func storedMachine(t *testing.T, dir string) *machine {
	m := &machine{t: t, dir: dir}
	m.remove("")
	m.write("whorl.d/00.hcl", testenv.Read(t, "testdata/stored/whorl.hcl"))
	m.write("root/sys/class/dmi/id/product_uuid", "00000000-0000-4000-8000-000000000001")
	m.packageFile("1.0.0", "a", "") // for its script
	return m
}

func (m *machine) startStored() *agent {
	return &agent{m.background("agent", "-root", m.path("root")).logs("agent ready"), m.client()}
}

// fixtureKey is one of etcd's keys, as text.
type fixtureKey struct {
	Key   string `json:"key"`
	Value string `json:"value"`
	Lease int64  `json:"lease,omitempty"`
}

// etcdPair is a key as etcd's JSON gateway has it.
type etcdPair struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
	Lease int64  `json:"lease,string"`
}

// restore gives each lease its old id.
func (e *etcdMember) restore(records []fixtureKey) {
	granted := map[int64]bool{0: true}
	for _, record := range records {
		if !granted[record.Lease] {
			granted[record.Lease] = true
			callEtcd(e, "lease/grant", map[string]int64{"ID": record.Lease, "TTL": 600})
		}
		callEtcd(e, "kv/put", etcdPair{[]byte(record.Key), []byte(record.Value), record.Lease})
	}
}

func callEtcd[T any](e *etcdMember, method string, request T) []byte {
	body, err := json.Marshal(request)
	testenv.Must(e.t, err)
	response, err := http.Post(e.url+"/v3/"+method, "application/json", bytes.NewReader(body))
	testenv.Must(e.t, err)
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK {
		e.t.Fatalf("%s: %v %s", method, err, body)
	}
	return body
}
