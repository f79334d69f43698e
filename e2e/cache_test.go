package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// These tests hold an agent, with all that it has kept from earlier runs, to a fresh start.

// differsFromFreshStart returns how the agent's facts and states differ from those of a new process.
func (m *machine) differsFromFreshStart(node *client.Node) string {
	fresh := decoded[client.Node](m.whorl(0, "fingerprint", "-json"))
	return cmp.Diff(fresh.Attributes, node.Attributes) + cmp.Diff(fresh.Fingerprinters, node.Fingerprinters)
}

func (m *machine) awaitFreshStart(a *agent, after string) {
	m.t.Helper()
	for deadline := time.Now().Add(testenv.WaitTimeout); ; {
		node := a.node()
		difference := m.differsFromFreshStart(node)
		if difference == "" {
			return
		}
		if time.Now().After(deadline) {
			m.t.Fatalf("after %s, from a fresh start to the agent:\n%s", after, difference)
		}
		_, _ = a.api.WaitNode(m.t.Context(), node.Index, 200*time.Millisecond)
	}
}

func pickOne[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// editNetworks makes one random edit, and describes it. All networks have the same size, and every
// file gets the same time. Without breaks, no file is broken or removed, which a watching agent
// shows only after a second.
func (m *machine) editNetworks(random *rand.Rand, breaks bool) string {
	file := func() string { return m.path(fmt.Sprintf("net.d/%d.conflist", random.IntN(5))) }
	path, other := file(), file()
	content := conflist(pickOne(random, "a", "b", "c", "d", "e"), pickOne(random, "p", "q", "r"))
	write := func(path, content string) {
		if os.WriteFile(path, []byte(content), 0o644) == nil {
			testenv.Must(m.t, os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)))
		}
	}
	edits := []struct {
		what string
		do   func()
	}{
		{"a write", func() { write(path, content) }},
		{"a write", func() { write(path, content) }},
		{"a save by rename", func() { write(path+".tmp", content); _ = os.Rename(path+".tmp", path) }},
		{"a hard link", func() {
			_ = os.Link(other, path+".tmp")
			_ = os.Rename(path+".tmp", path)
			_ = os.Remove(path + ".tmp")
		}},
		{"a link", func() {
			write(m.path("far"), content)
			_ = os.Symlink("../far", path+".tmp")
			_ = os.Rename(path+".tmp", path)
		}},
		{"a plugin file", func() {
			_ = os.Mkdir(m.path("net.d/a"), 0o755)
			write(m.path("net.d/a/1.conf"), pickOne(random, `{"type":"p"}`, `{"type":"r"}`))
		}},
		{"a misspelt name", func() { write(m.path("net.d/9.conflst"), content) }},
		{"a rename", func() { _ = os.Rename(other, path) }},
		{"a broken file", func() { write(path, strings.Replace(content, "{", "[", 1)) }},
		{"a removal", func() { _ = os.Remove(pickOne(random, path, m.path("net.d/9.conflst"), m.path("net.d/a/1.conf"))) }},
		{"a file for a plugin directory", func() { _ = os.Remove(m.path("net.d/b")); write(m.path(pickOne(random, "net.d/b", "unrelated")), "") }},
	}
	if !breaks {
		edits = edits[:7]
	}
	edit := pickOne(random, edits...)
	edit.do()
	return fmt.Sprintf("%s (%s, %s, %s)", edit.what, path, other, content)
}

func TestKeptFilesHideNoChange(t *testing.T) {
	t.Parallel()
	for seed, runtime := range []string{"containerd", "crio", "nomad"} {
		for _, watching := range []bool{false, true} {
			t.Run(fmt.Sprint(runtime, " watching=", watching), func(t *testing.T) {
				t.Parallel()
				m, random := newMachine(t), rand.New(rand.NewPCG(uint64(seed), 1))
				m.configure(fmt.Sprintf(`
					cni { runtime = %q }
					watch { enabled = %t, poll_interval = "1h" }
					client { options { "fingerprint.allowlist" = "cni" } }`, runtime, watching))
				m.script("bin/p", pluginScript)
				m.script("bin/q", pluginScript)
				a := m.start()
				for step := range 25 {
					edit := m.editNetworks(random, !watching || step%5 == 0)
					if watching {
						m.awaitFreshStart(a, edit)
						continue
					}
					a.reload()
					if difference := m.differsFromFreshStart(a.node()); difference != "" {
						t.Fatalf("after %s and a reload, from a fresh start to the agent:\n%s", edit, difference)
					}
				}
			})
		}
	}
}

func TestKeptLinksHideNoChange(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	testenv.Write(t, "/proc/sys/net/ipv6/conf/default/disable_ipv6", "1") // its addresses settle late
	m, random := watched(t), rand.New(rand.NewPCG(1, 2))
	m.configure(`client { options { "fingerprint.allowlist" = "network,cni" } }`)
	m.script("bin/macvlan", pluginScript)
	m.write("net.d/a.conf", `{"cniVersion": "1.0.0", "name": "a", "type": "macvlan", "master": "l0", "mtu": 1400}`)
	testenv.IP(t, "link add top type bridge", "link set top up", "link add l0 up type veth peer name l1", "link set l1 up")
	a, made := m.start(), 0
	for range 40 {
		var lines []string
		for range 1 + random.IntN(4) {
			name, other := fmt.Sprint("l", random.IntN(4)), fmt.Sprint("l", random.IntN(4))
			address := fmt.Sprintf("192.0.2.%d/24 dev %s", 1+random.IntN(3), name)
			lines = append(lines, pickOne(random,
				"link add "+name+" type veth peer name "+other, "link add "+name+" up type veth peer name "+other, "link del "+name,
				"link set "+name+" up", "link set "+name+" up", "link set "+name+" down", "link set "+name+" name "+other,
				fmt.Sprint("link set ", name, " mtu ", 1300+random.IntN(200)), fmt.Sprintf("link set %s address 02:00:00:00:00:%02x", name, random.IntN(256)),
				"link set "+name+" master top", "link set "+name+" nomaster",
				"addr add "+address, "addr add "+address, "addr del "+address, "route replace default dev "+name))
		}
		// A command that the links' state rules out just fails.
		for _, line := range lines {
			if exec.Command("ip", strings.Fields(line)...).Run() == nil {
				made++
			}
		}
		m.awaitFreshStart(a, strings.Join(lines, "; "))
	}
	if made < 30 {
		t.Errorf("only %d changes were made", made)
	}
}

func TestALinkFollowsItsPeerToAnotherNamespace(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	hideHostDirectories(t)
	m := watched(t)
	testenv.IP(t, "netns add pod", "link add near type veth peer name far")
	a := m.start()
	a.expectNow("network.link.near.up=false")
	testenv.IP(t, "link set far netns pod")
	a.expect("!network.link.near.")
	testenv.Must(t, exec.Command("ip", "-n", "pod", "link", "set", "far", "netns", fmt.Sprint(os.Getpid())).Run())
	a.expect("network.link.near.up=false")
}

func TestAWriteThroughAHardLinkThatHasGoneIsSeen(t *testing.T) {
	t.Parallel()
	m := watched(t)
	m.script("bin/p", pluginScript)
	m.write("net.d/1.conflist", conflist("n0", "p"))
	a := m.start()
	for i := range 5 {
		name := fmt.Sprint("n", i+1)
		testenv.Must(t, os.Link(m.path("net.d/1.conflist"), m.path("net.d/other")))
		testenv.Must(t, os.WriteFile(m.path("net.d/other"), []byte(conflist(name, "p")), 0o644))
		testenv.Must(t, os.Remove(m.path("net.d/other")))
		a.expect("cni.network." + name + ".ready=true")
	}
}

func TestADirectoryThatGrowsPastItsLimitIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	m := watched(t)
	for i := range 9_995 {
		m.write(fmt.Sprint("net.d/other", i), "")
	}
	a := m.start()
	for i := range 10 {
		m.write(fmt.Sprint("net.d/more", i), "")
	}
	a.expectState("cni", client.StateDegraded, "10000")
}
