package kv

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// server is a real etcd on fixed loopback ports, so a test isolates itself first.
type server struct {
	t    *testing.T
	url  string
	args []string
	cmd  *exec.Cmd
}

func peerURL(i int) string { return fmt.Sprint("http://127.0.0.1:", 23800+i) }

// newServer is member i of a cluster of this size.
func newServer(t *testing.T, i, size int, flags ...string) *server {
	var peers []string
	for j := range size {
		peers = append(peers, fmt.Sprint("m", j, "=", peerURL(j)))
	}
	url := fmt.Sprint("http://127.0.0.1:", 23790+i)
	return &server{t: t, url: url, args: append([]string{
		"--name", fmt.Sprint("m", i), "--data-dir", filepath.Join(t.TempDir(), "data"), "--bcrypt-cost", "4",
		"--listen-client-urls", url, "--advertise-client-urls", url,
		"--listen-peer-urls", peerURL(i), "--initial-advertise-peer-urls", peerURL(i), "--initial-cluster", strings.Join(peers, ","),
	}, flags...)}
}

func startCluster(t *testing.T, size int, flags ...string) []*server {
	var servers []*server
	for i := range size {
		servers = append(servers, newServer(t, i, size, flags...))
		servers[i].start()
	}
	servers[0].awaitHealth()
	return servers
}

func (s *server) start() {
	s.cmd = exec.Command(testenv.Program(s.t, "etcd"), s.args...)
	testenv.Must(s.t, s.cmd.Start())
	s.t.Cleanup(s.kill)
}

func (s *server) kill() {
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}

func (s *server) awaitHealth() {
	testenv.Eventually(s.t, "etcd is healthy", func() bool {
		response, err := http.Get(s.url + "/health")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
}

// control runs etcdctl as root, which etcd allows before it asks for passwords too.
func (s *server) control(line string) {
	s.t.Helper()
	args := append([]string{"--endpoints", s.url, "--user", "root:secret", "--dial-timeout", "30s"}, strings.Fields(line)...)
	if out, err := exec.Command(testenv.Program(s.t, "etcdctl"), args...).CombinedOutput(); err != nil {
		s.t.Fatalf("etcdctl %s: %v\n%s", line, err, out)
	}
}

func (s *server) open(t *testing.T, settings setting.Fleet) *Etcd {
	settings.Endpoints = append(settings.Endpoints, s.url)
	store := NewEtcd(settings)
	t.Cleanup(store.Close)
	return store
}

// mirror returns what a Mirror shows, and the first errors that it reports.
func mirror(t *testing.T, store Store) (*view, <-chan error) {
	seen, lost := &view{}, make(chan error, 100)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		Mirror(t.Context(), store, "", seen.update, func(err error) {
			select {
			case lost <- err:
			default:
			}
		})
	})
	return seen, lost
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want an error with %q", err, want)
	}
}

func getError(t *testing.T, store Store) error {
	_, err := store.Get(t.Context(), "a")
	return err
}

func TestEtcd(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	etcd := startCluster(t, 1)[0]
	testContract(t, func(t *testing.T) Store { return etcd.open(t, setting.Fleet{Prefix: "/" + t.Name()}) })

	store := etcd.open(t, setting.Fleet{Prefix: "/whorl"})
	commit(t, etcd.open(t, setting.Fleet{Prefix: "/whorl2"}), true, nil, put("a", "another fleet's"))
	expectList(t, store, "", "")
	_, err := store.Commit(t.Context(), nil, put("a", strings.Repeat("x", 3<<20)))
	expectError(t, err, "too large")

	// The history goes between the list and the watch.
	err = store.Follow(t.Context(), "", func([]Entry) {
		commit(t, store, true, nil, put("a", "1"))
		commit(t, store, true, nil, put("a", "2"))
		etcd.control(fmt.Sprint("compact ", get(t, store, "a").Revision))
	})
	expectError(t, err, "compacted")

	seen, lost := mirror(t, store)
	seen.shows(t, "a=2")
	etcd.kill()
	expectError(t, <-lost, "etcd at "+etcd.url)
	testenv.Eventually(t, "the cause is named", func() bool { return strings.Contains(fmt.Sprint(getError(t, store)), "refuses connections") })
	etcd.start()
	etcd.awaitHealth()
	etcd.control("put /whorl/b 3")
	seen.shows(t, "a=2 b=3")

	store.Close()
	expectError(t, getError(t, store), "closed")

	portless := &server{url: "http://127.0.0.1"}
	expectError(t, getError(t, portless.open(t, setting.Fleet{})), "lacks a port")
}

// A member that is being replaced comes back as a learner, at its old address.
func TestEtcdPassesOverALearner(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	voter, learner := startCluster(t, 1)[0], newServer(t, 1, 2, "--initial-cluster-state", "existing")
	voter.control("member add m1 --learner --peer-urls " + peerURL(1))
	learner.start()
	alone := learner.open(t, setting.Fleet{Prefix: "/whorl"})
	testenv.Eventually(t, "the learner answers", func() bool { return strings.Contains(fmt.Sprint(getError(t, alone)), "learner") })

	store := voter.open(t, setting.Fleet{Prefix: "/whorl", Endpoints: []string{learner.url}})
	for range 20 {
		commit(t, store, true, nil, put("a", "1"))
		expectList(t, store, "", "a=1")
	}
}

func TestEtcdOutOfSpace(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	store := startCluster(t, 1, "--quota-backend-bytes", "1000000")[0].open(t, setting.Fleet{Prefix: "/whorl"})
	lease, err := store.Grant(t.Context(), time.Hour)
	testenv.Must(t, err)
	commit(t, store, true, nil, put("a", "1"))
	_, err = store.Commit(t.Context(), nil, put("b", strings.Repeat("x", 1<<20)))
	expectError(t, err, "is out of space")
	_, err = store.Grant(t.Context(), time.Hour)
	expectError(t, err, "is out of space")

	// So members stay, and can be listed.
	testenv.Must(t, store.Renew(t.Context(), lease))
	expectList(t, store, "", "a=1")
}

func TestEtcdPasswords(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	etcd := startCluster(t, 1)[0]
	password := filepath.Join(t.TempDir(), "password")
	store := etcd.open(t, setting.Fleet{Prefix: "/whorl", Username: "node", PasswordFile: password})
	expectError(t, getError(t, store), "fleet.password_file: "+password)
	testenv.Write(t, password, "first\n")
	commit(t, store, true, nil, put("a", "before passwords"))

	for _, line := range []string{
		"user add root:secret", "user grant-role root root", "user add node:first", "role add node",
		"role grant-permission node --prefix readwrite /whorl/", "user grant-role node node", "auth enable",
	} {
		etcd.control(line)
	}
	commit(t, store, true, nil, put("a", "1"))
	seen, _ := mirror(t, store)
	seen.shows(t, "a=1")
	expectError(t, getError(t, etcd.open(t, setting.Fleet{Prefix: "/whorl"})), "asks for a password")
	expectError(t, getError(t, etcd.open(t, setting.Fleet{Prefix: "/other", Username: "node", PasswordFile: password})), "readwrite on the prefix /other/")

	// Setting the password ends the user's tokens, as their expiry does.
	setPassword := func(text string) {
		cmd := exec.Command("etcdctl", "--endpoints", etcd.url, "--user", "root:secret", "user", "passwd", "node", "--interactive=false")
		cmd.Stdin = strings.NewReader(text + "\n")
		testenv.Must(t, cmd.Run())
	}
	setPassword("first")
	commit(t, store, true, nil, put("a", "2"))
	seen.shows(t, "a=2")

	// The token ends between the list and the watch.
	watching, stop := context.WithCancel(t.Context())
	defer stop()
	err := store.Follow(watching, "b", func(entries []Entry) {
		if len(entries) > 0 {
			stop()
			return
		}
		setPassword("first")
		etcd.control("put /whorl/b 1")
	})
	expectError(t, err, context.Canceled.Error())
	commit(t, store, true, nil, Delete("b"))

	setPassword("second")
	expectError(t, getError(t, store), `refused the password of "node"`)
	testenv.Write(t, password, "second\n")
	commit(t, store, true, nil, put("a", "3"))
	seen.shows(t, "a=3")

	testenv.Write(t, password, "")
	commit(t, store, true, nil, put("a", "while the file is being replaced"))
}

func TestEtcdFollowNeedsALeader(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	cluster := startCluster(t, 2)
	store := cluster[0].open(t, setting.Fleet{Prefix: "/whorl"})
	expectError(t, followUntil(t, store, cluster[1].kill), "has no leader")
}

func TestEtcdFollowNoticesSilence(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	etcd := startCluster(t, 1)[0]
	store, unwatched := etcd.open(t, setting.Fleet{Prefix: "/whorl"}), etcd.open(t, setting.Fleet{Prefix: "/whorl"})
	expectList(t, unwatched, "", "")
	err := followUntil(t, store, func() {
		testenv.Must(t, etcd.cmd.Process.Signal(syscall.SIGSTOP))
		testenv.Eventually(t, "a request is given up", func() bool { return strings.Contains(fmt.Sprint(getError(t, unwatched)), "does not answer") })
	})
	expectError(t, err, "does not answer")
}

// followUntil brings on a fault once a watch is known to be running.
func followUntil(t *testing.T, store Store, fault func()) error {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var seen view
	ended := make(chan error, 1)
	go func() { ended <- store.Follow(ctx, "", seen.update) }()
	seen.shows(t, "")
	commit(t, store, true, nil, put("a", "1"))
	seen.shows(t, "a=1")
	fault()
	testenv.Eventually(t, "Follow ends", func() bool { return len(ended) > 0 })
	return <-ended
}
