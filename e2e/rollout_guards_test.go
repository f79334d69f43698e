package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const requireNetwork = "require = cni.network.a.ready\n"

// networkFleet is agents whose package p writes the CNI network "a". Its first node gives the commands.
type networkFleet struct {
	*machine
	machines map[string]*machine
	agents   map[string]*agent
}

// startNetworkFleet starts n1 and so on, with watching off. Without etcd, it is a fleet of one.
//
// The steps are as for packageFile, and all exit 0. A config that starts with "broken" names a
// plugin that is missing, and so does any other while $DIR/break-NODE exists.
func startNetworkFleet(t *testing.T, etcd etcdCluster, size int, settings string) networkFleet {
	f := networkFleet{machines: map[string]*machine{}, agents: map[string]*agent{}}
	for i := range size {
		name, m, endpoints := fmt.Sprint("n", i+1), newMachine(t), ""
		if etcd != nil {
			endpoints = etcd.settings()
		}
		m.env = []string{"NET_D=" + m.path("net.d")}
		m.install("loopback")
		m.write("whorl.d/20-fleet.hcl", fmt.Sprintf("name = %q\nclient { meta { ring = \"%d\" } }\nfleet {\nallow_rollouts = true\n%s\n}", name, i+1, endpoints))
		m.configure(settings)
		f.machines[name], f.agents[name] = m, m.launch()
	}
	f.machine = f.machines["n1"]
	f.script("step", `PATH=/usr/bin:/bin; config=$(cat "$WHORL_FILES/etc/a.conf"); plugin=loopback
		case $config in broken*) plugin=missing; esac
		[ ! -e $DIR/break-$WHORL_NODE ] || plugin=missing
		case $1 in
		config) echo '{"cniVersion": "1.0.0", "name": "a", "plugins": [{"type": "'$plugin'"}]}' >$NET_D/new; mv $NET_D/new $NET_D/a.conflist ;;
		uninstall) rm -f $NET_D/a.conflist ;;
		esac
		echo "$WHORL_NODE $1 $WHORL_PACKAGE-$WHORL_VERSION $config" >>$DIR/journal
		while [ -e $DIR/hold-$WHORL_NODE-$1 ]; do sleep 0.02; done`)
	for _, a := range f.agents {
		if a.logs("agent ready"); etcd != nil {
			a.expectMembership("")
		}
	}
	return f
}

// apply starts a new journal.
func (f networkFleet) apply(version, config, more string) *process {
	f.t.Helper()
	f.remove("journal")
	return f.whorl(0, "rollout", "apply", f.packageFile(version, config, more))
}

func (f networkFleet) finish() {
	f.t.Helper()
	f.whorl(0, "rollout", "status", "p", "-watch", "-timeout", testenv.WaitTimeout.String())
}

// awaitStatus waits until one run of "rollout status" has all the texts.
func (f networkFleet) awaitStatus(texts ...string) {
	f.t.Helper()
	last := ""
	defer func() {
		if f.t.Failed() {
			f.t.Log(last)
		}
	}()
	testenv.Eventually(f.t, fmt.Sprintf("the status has %q", texts), func() bool {
		last = strings.Join(strings.Fields(f.whorl(0, "rollout", "status").stdout.String()), " ")
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(last, text) })
	})
}

// expectJournals takes what n1, n2 and so on have run.
func (f networkFleet) expectJournals(steps ...string) {
	f.t.Helper()
	for i, want := range steps {
		f.expectJournal(fmt.Sprint("n", i+1), want)
	}
}

func (f networkFleet) history() []api.RolloutRevision {
	f.t.Helper()
	return decoded[[]api.RolloutRevision](f.whorl(0, "rollout", "history", "p", "-json"))
}

func (f networkFleet) expectOutcomes(want string) {
	f.t.Helper()
	var outcomes []string
	for _, r := range f.history() {
		outcomes = append(outcomes, fmt.Sprint(r.Revision, ":", r.Outcome))
	}
	if got := strings.Join(outcomes, " "); got != want {
		f.t.Fatalf("the history is %q, want %q", got, want)
	}
}

// setNetwork changes the network of n1 from outside the rollout.
func (f networkFleet) setNetwork(plugin string) {
	const node = "n1"
	f.machines[node].write("net.d/new", conflist("a", plugin))
	f.machines[node].rename("net.d/new", "net.d/a.conflist")
}

func TestRequireHoldsANodeUntilItIsSound(t *testing.T) {
	t.Parallel()
	f := startNetworkFleet(t, nil, 1, "")
	f.apply("1.0.0", "one", requireNetwork).prints("n1 apply, config, require")
	f.finish()

	// Watching is off, so the facts from before the step still say that the network is ready.
	f.apply("1.0.0", "broken", requireNetwork+`require_timeout = "2s"`)
	f.awaitStatus("n1 config erroring", "require failed", "cni.network.a.ready is false")
	f.setNetwork("loopback")
	f.finish()
	f.expectJournals("config:broken")
	f.whorl(0, "rollout", "history", "p").prints("first install", "files etc/a.conf", "require failed on n1")
}

func TestRequireTakesNoEarlierResultOfAProbeOrAnAttachTest(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	hideHostDirectories(t)
	for _, test := range []string{`attach_test = true`, `interval = "1h", ready { command = ["/usr/bin/test", "!", "-e", "$DIR/full"] }`} {
		f := startNetworkFleet(t, nil, 1, `watch { enabled = true }, cni_network "a" { `+test+` }`)
		f.script("bin/slow", `[ "$CNI_COMMAND" != ADD ] || [ ! -e $DIR/full ] || { /bin/sleep 0.5; echo '{"code":11,"msg":"no address left"}'; exit 1; }; `+pluginScript)
		f.setNetwork("slow")
		f.agents["n1"].expect("cni.network.a.ready=true")

		// The step changes no config and no binary, so no event shows what it did.
		f.whorl(0, "rollout", "apply", f.write("p.hcl", `package "p" {
			version = "1.0.0"
			apply { command = ["/bin/mkdir", "$DIR/full"] }
			require_timeout = "2s"
			`+requireNetwork+`}`))
		f.awaitStatus("require failed", "cni.network.a.ready is false")
	}
}

func TestASoakFailsAtOnceAndStartsOver(t *testing.T) {
	t.Parallel()
	f := startNetworkFleet(t, nil, 1, "watch { enabled = true }")
	f.apply("1.0.0", "one", requireNetwork+`soak = "1h"`)
	f.awaitStatus("in_progress running soak")
	f.setNetwork("missing")
	f.awaitStatus("erroring", "soak failed", "cni.network.a.ready is false")
	f.setNetwork("loopback")
	f.awaitStatus("in_progress running soak")

	f.agents["n1"].kill()
	f.start()
	f.awaitStatus("in_progress running soak")
	f.expectJournals("apply:one config:one")
	f.apply("1.0.0", "one", requireNetwork+`soak = "100ms"`).prints("new settings")
	f.finish()
	f.expectJournals("")
}

func TestConditionsThatPassedBeforeAreRequired(t *testing.T) {
	t.Parallel()
	f := startNetworkFleet(t, nil, 1, `
		condition "Network" { require = cni.network.a.ready }
		condition "Never" { require = meta.ring == "none" }`)
	f.apply("1.0.0", "one", `on_failure = "hold"`) // both were failing
	f.finish()
	f.agents["n1"].expectNow("condition.Network.state=passing", "condition.Never.state=failing")

	f.apply("1.0.0", "broken", `require_timeout = "2s"`)
	f.awaitStatus("erroring", "the condition Network passed before")
	f.whorl(0, "rollout", "undo", "p")
	f.finish()
	f.expectJournals("config:broken config:one")
}

func TestUndrainWaitsForAConditionThatActs(t *testing.T) {
	t.Parallel()
	f := startNetworkFleet(t, nil, 1, `
		condition "Network" { require = cni.network.a.ready, action = "cordon" }
		daemon "d" { command = ["/bin/sleep", "600"] }`)
	const interrupt = `interrupt { daemons = ["d"] }` // and no guard
	f.setNetwork("loopback")
	f.agents["n1"].reload()
	f.agents["n1"].expect("condition.Network.state=passing")

	f.apply("1.0.0", "broken", interrupt)
	f.awaitStatus("the failing conditions on n1, before its undrain")
	f.expectJournals("drain:broken apply:broken config:broken post_interrupt:broken")
	f.setNetwork("loopback")
	f.agents["n1"].reload()
	f.finish()
	f.awaitJournal("n1", "post_interrupt:broken undrain:broken")

	f.apply("1.0.0", "broken2", interrupt)
	f.awaitStatus("before its undrain")
	f.whorl(0, "silence", "Network", "-for", "1h")
	f.finish()
	f.expectJournals("drain:broken2 config:broken2 post_interrupt:broken2 undrain:broken2")
}

func TestApplyReadsStandardInputAndWarns(t *testing.T) {
	t.Parallel()
	f := startNetworkFleet(t, nil, 1, "")
	pipe := func(status int, text string) *process {
		cmd := f.command("rollout", "apply", "-", "-config", f.path("whorl.d"))
		cmd.Stdin = strings.NewReader(text)
		return startProcess(t, cmd).exits(status)
	}
	pipe(1, "").logs("standard input", "there is no package")
	pipe(1, "package \"q\" {\nversion = \"1\"\ncanary { manual = true }\n}").logs("standard input:3: canary needs")
	pipe(0, `package "r" { version = "1", selector = { a = "b" }, require = cpu.numcors > 1 && meta.ring == first }`).logs("did you mean cpu.numcores?", `write "first"`)
	pipe(0, "\ufeffpackage \"q\" {\r\nversion = \"1\"\r\ndrain { command = [\"/bin/false\"] }\r\n}").logs("drain never runs")
	f.agents["n1"].expect("package.q.state=complete", "package.q.stage=none")
	pipe(0, `package "q" { version = "2", apply { command = ["/bin/true"] } }`)
	f.agents["n1"].expect("package.q.version=2", "package.q.state=complete", "package.q.stage=apply")
	pipe(0, `package "q" { version = "3", selector = { "meta.ring" = "9" }, apply { command = ["/bin/true"] } }`).logs("the selector no longer matches n1")
}
