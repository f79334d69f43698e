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

	"github.com/whorl-agent/whorl/internal/config"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// server is a real etcd on fixed loopback ports, so a test isolates itself first.
type server struct {
	t    *testing.T
	url  string
	args []string
	cmd  *exec.Cmd
}

func startCluster(t *testing.T, size int) []*server {
	var servers []*server
	var peers []string
	for i := range size {
		url, peer := fmt.Sprint("http://127.0.0.1:", 23790+i), fmt.Sprint("http://127.0.0.1:", 23800+i)
		peers = append(peers, fmt.Sprint("m", i, "=", peer))
		servers = append(servers, &server{t: t, url: url, args: []string{
			"--name", fmt.Sprint("m", i), "--data-dir", filepath.Join(t.TempDir(), "data"), "--bcrypt-cost", "4",
			"--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
		}})
	}
	for _, s := range servers {
		s.args = append(s.args, "--initial-cluster", strings.Join(peers, ","))
		s.start()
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

func (s *server) open(t *testing.T, settings config.Fleet) *Etcd {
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
	testContract(t, func(t *testing.T) Store { return etcd.open(t, config.Fleet{Prefix: "/" + t.Name()}) })

	store := etcd.open(t, config.Fleet{Prefix: "/whorl"})
	commit(t, etcd.open(t, config.Fleet{Prefix: "/whorl2"}), true, nil, put("a", "another fleet's"))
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
}

func TestEtcdPasswords(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	etcd := startCluster(t, 1)[0]
	password := filepath.Join(t.TempDir(), "password")
	store := etcd.open(t, config.Fleet{Prefix: "/whorl", Username: "node", PasswordFile: password})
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
	expectError(t, getError(t, etcd.open(t, config.Fleet{Prefix: "/whorl"})), "asks for a password")
	expectError(t, getError(t, etcd.open(t, config.Fleet{Prefix: "/other", Username: "node", PasswordFile: password})), "readwrite on the prefix /other/")

	// Setting the password ends the user's tokens, as their expiry does.
	setPassword := func(text string) {
		cmd := exec.Command("etcdctl", "--endpoints", etcd.url, "--user", "root:secret", "user", "passwd", "node", "--interactive=false")
		cmd.Stdin = strings.NewReader(text + "\n")
		testenv.Must(t, cmd.Run())
	}
	setPassword("first")
	commit(t, store, true, nil, put("a", "2"))
	seen.shows(t, "a=2")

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
	store := cluster[0].open(t, config.Fleet{Prefix: "/whorl"})
	expectError(t, followUntil(t, store, cluster[1].kill), "has no leader")
}

func TestEtcdFollowNoticesSilence(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	etcd := startCluster(t, 1)[0]
	store, unwatched := etcd.open(t, config.Fleet{Prefix: "/whorl"}), etcd.open(t, config.Fleet{Prefix: "/whorl"})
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
