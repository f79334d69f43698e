package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// staticIMEX is an IMEX domain that needs no fleet. A later block may change its files.
const staticIMEX = `
	daemon "imex" { command = ["/bin/sleep", "600"] }
	imex { daemon = "imex", address = "192.0.2.1", peers = ["192.0.2.1"], nodes_file = "$DIR/nodes", hosts_file = "$DIR/hosts" }
`

func sourceWarns(name, text string) func(*client.Node) bool {
	return func(n *client.Node) bool {
		return strings.Contains(strings.Join(n.Fingerprinters[name].Warnings, "\n"), text)
	}
}

func addConfig(settings string) func(*machine) {
	return func(m *machine) { m.write("whorl.d/60-later.hcl", settings) }
}

func applyPackage(steps string) func(*machine) {
	return func(m *machine) {
		m.whorl(0, "rollout", "apply", m.write("p.hcl", `package "p" { version = "1.0.0", `+steps+` }`))
	}
}

func TestAHungMountCostsOnlyTheDaemonOrStepThatIsOnIt(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	const (
		sleeper  = `daemon "d" { command = ["/bin/sleep", "600"], start_timeout = "1s", `
		rollouts = `fleet { allow_rollouts = true, reboot_command = ["$DIR/mnt/program"] }`
		program  = "mnt/program: does not answer"
	)
	imexFails := func(n *client.Node) bool {
		return n.Attributes["imex.ready"] == "false" && sourceWarns("imex_peers", "mnt/file: does not answer")(n)
	}
	networkIsNotReady := func(n *client.Node) bool {
		return n.Attributes["cni.network.net.ready"] == "false" && strings.Contains(n.Attributes["cni.network.net.reason"], "mnt/socket")
	}
	addNetwork := func(m *machine) {
		m.script("bin/stub", `echo '{"cniVersion": "1.0.0", "supportedVersions": ["1.0.0"]}'`)
		m.write("net.d/net.conflist", conflist("net", "stub"))
		addConfig(`cni_network "net" { ready { socket = "$DIR/mnt/socket" } }`)(m)
	}
	expectOnlyTheMountIsLost(t, []hungCase{
		{name: "daemon_command", then: addConfig(`daemon "d" { command = ["$DIR/mnt/program"] }`), logs: program},
		{name: "daemon_on_PATH", path: "$DIR/mnt", then: addConfig(`daemon "d" { command = ["program"] }`), logs: "program: does not answer"},
		{name: "ready_socket", then: addConfig(sleeper + `ready { socket = "$DIR/mnt/socket" } }`), logs: "not ready within 1s"},
		{name: "ready_command", then: addConfig(sleeper + `ready { command = ["$DIR/mnt/program"] } }`), logs: "not ready within 1s"},
		{name: "cni_network", then: addNetwork, shows: networkIsNotReady},
		{name: "nodes_file", config: staticIMEX + `imex { nodes_file = "$DIR/mnt/file" }`, shows: imexFails},
		{name: "hosts_file", config: staticIMEX + `imex { hosts_file = "$DIR/mnt/file" }`, shows: imexFails},
		{name: "step", config: rollouts, then: applyPackage(`apply { command = ["$DIR/mnt/program"] }`), shows: sourceWarns("package", program)},
		{name: "reboot_command", config: rollouts, then: applyPackage(`interrupt { reboot = true }`), shows: sourceWarns("package", program)},
		{
			name: "packages", mount: "state/packages", config: rollouts, then: applyPackage(`apply { command = ["/bin/true"] }`),
			shows: sourceWarns("package", "packages/p: does not answer"),
		},
		{
			name: "state_dir", mount: "state", config: rollouts, then: addConfig(staticIMEX),
			shows: func(n *client.Node) bool { return n.Attributes["imex.ready"] == "true" },
		},
	})
}

func TestAMemberStaysInTheFleetWhileItsFilesHang(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	const url = "https://127.0.0.1:23790"
	etcd := newMachine(t)
	etcd.certificate("etcd")
	startProcess(t, exec.Command(testenv.Program(t, "etcd"), "--data-dir", etcd.path("data"),
		"--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", "http://127.0.0.1:23800",
		"--cert-file", etcd.path("etcd.crt"), "--key-file", etcd.path("etcd.key"))).logs("ready to serve client requests")
	localCA := etcd.expand(`tls_ca_file = "$DIR/etcd.crt", `)

	// Joining under another name takes several requests, each of which reads the files.
	member := func(name, settings string) hungCase {
		return hungCase{
			name: name, config: fmt.Sprintf(`name = %q, fleet { endpoints = [%q], %s }`, name, url, settings),
			prepare: func(m *machine) { m.write("mnt/ca.crt", etcd.read("etcd.crt")) },
			then:    addConfig(`name = "` + name + `-renamed"`), logs: "in the fleet: name=" + name + "-renamed",
		}
	}
	password := localCA + `username = "node", password_file = "$DIR/mnt/file"`
	expectOnlyTheMountIsLost(t, []hungCase{
		member("password", password),
		member("ca", `tls_ca_file = "$DIR/mnt/ca.crt"`),
		member("key", localCA+`tls_cert_file = "$DIR/mnt/tls.crt", tls_key_file = "$DIR/mnt/tls.key"`),
	})

	t.Log("an agent that starts while they hang joins once they answer")
	m := fleetMachine(t, "late", []string{url}, password)
	m.write("mnt/file", "secret")
	unmount := testenv.HungMount(t, m.path("mnt"))
	a := m.start().expectMembership("mnt/file: does not answer")
	unmount()
	a.expectMembership("")
}
