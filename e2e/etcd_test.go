package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// etcdCluster is real etcd on fixed loopback ports, so a test isolates itself first.
type etcdCluster []*etcdMember

// etcdMember keeps its data across kill and start.
type etcdMember struct {
	*process
	t    *testing.T
	url  string
	args []string
}

// startEtcd returns once every member is healthy.
func startEtcd(t *testing.T, size int) etcdCluster {
	t.Helper()
	dir := t.TempDir()
	cluster, peers := make(etcdCluster, size), make([]string, size)
	for i := range cluster {
		name := fmt.Sprint("m", i)
		url, peer := fmt.Sprint("http://127.0.0.1:", 23790+i), fmt.Sprint("http://127.0.0.1:", 23800+i)
		peers[i] = name + "=" + peer
		cluster[i] = &etcdMember{t: t, url: url, args: []string{
			"--name", name, "--data-dir", filepath.Join(dir, name),
			"--listen-client-urls", url, "--advertise-client-urls", url,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
		}}
	}
	for _, member := range cluster {
		member.args = append(member.args, "--initial-cluster", strings.Join(peers, ","))
		member.start()
	}
	for _, member := range cluster {
		member.awaitHealth()
	}
	return cluster
}

func (c etcdCluster) endpoints() []string {
	urls := make([]string, len(c))
	for i, member := range c {
		urls[i] = member.url
	}
	return urls
}

// start does not wait, since a member is healthy only with a quorum.
func (e *etcdMember) start() {
	e.t.Helper()
	e.process = startProcess(e.t, exec.Command(testenv.Program(e.t, "etcd"), e.args...))
}

func (e *etcdMember) awaitHealth() {
	e.t.Helper()
	client := http.Client{Timeout: 2 * time.Second}
	testenv.Eventually(e.t, "etcd at "+e.url+" is healthy", func() bool {
		if e.over() {
			e.t.Fatalf("etcd at %s has ended", e.url)
		}
		response, err := client.Get(e.url + "/health")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return strings.Contains(string(body), `"health":"true"`)
	})
}
