package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// smallDisk puts state_dir on a tmpfs. It and the faults below need Isolate.
func (m *machine) smallDisk() {
	testenv.Must(m.t, os.Mkdir(m.path("state"), 0o700))
	testenv.Must(m.t, syscall.Mount("tmpfs", m.path("state"), "tmpfs", 0, "size=4m,mode=0700"))
	m.t.Cleanup(func() { _ = syscall.Unmount(m.path("state"), syscall.MNT_DETACH) })
}

func (m *machine) fillDisk() (restore func()) {
	if err := os.WriteFile(m.path("state/filler"), make([]byte, 5<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		m.t.Fatalf("the disk did not fill up: %v", err)
	}
	return func() { m.remove("state/filler") }
}

// protectDisk covers state_dir with a read-only view of itself, since the kernel
// refuses to remount a disk under the agent's open lock file.
func (m *machine) protectDisk() (restore func()) {
	dir := m.path("state")
	testenv.Must(m.t, syscall.Mount(dir, dir, "", syscall.MS_BIND, ""))
	testenv.Must(m.t, syscall.Mount("", dir, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	return func() { testenv.Must(m.t, syscall.Unmount(dir, syscall.MNT_DETACH)) }
}

// setAside returns the contents of the copies that were kept of a state file.
func (m *machine) setAside(name string) (contents []string) {
	paths, _ := filepath.Glob(m.path("state/" + name + ".corrupt-*"))
	for _, path := range paths {
		contents = append(contents, testenv.Read(m.t, path))
	}
	return contents
}

func (m *machine) expectSetAside(name, content string) {
	m.t.Helper()
	if kept := m.setAside(name); len(kept) == 0 || kept[len(kept)-1] != content {
		m.t.Fatalf("of %s there is %q, want %q last", name, kept, content)
	}
}

// withIMEXStandIn adds a daemon that notes each start and signal in the file "heard".
func (m *machine) withIMEXStandIn() {
	m.write("hosts", otherHosts)
	m.script("imexd", `trap 'echo signal >>$DIR/heard' USR1; echo start >>$DIR/heard; /bin/sleep 600 & while :; do wait; done`)
	m.write("whorl.d/30-imex.hcl", `
		daemon "imex" { command = ["$DIR/imexd"] }
		imex { daemon = "imex", domain = "d", clique = "c", slots = 4, address = "192.0.2.1", peers = ["192.0.2.1"]
		       nodes_file = "$DIR/nodes", hosts_file = "$DIR/hosts" }`)
}

func TestFaultAFullDisk(t *testing.T) {
	t.Parallel()
	if testenv.Isolate(t) {
		outlastDisk(t, (*machine).fillDisk, "no space left on device")
	}
}

func TestFaultAReadOnlyDisk(t *testing.T) {
	t.Parallel()
	if testenv.Isolate(t) {
		outlastDisk(t, (*machine).protectDisk, "read-only file system")
	}
}

func outlastDisk(t *testing.T, damage func(*machine) (restore func()), cause string) {
	p := newFaultMachine(newMachine(t))
	p.smallDisk()
	p.write("state/state.lock", "")
	p.configure(`name = "solo", fleet { allow_rollouts = true }`)

	t.Log("at start")
	restore := damage(p.machine)
	p.agent = p.start()
	p.agent.logs("cannot save the index", cause)
	p.expectService()
	p.whorl(1, "rollout", "apply", p.packageFile("1.0.0", "a", "")).logs(cause)
	restore()
	p.agent.reload()
	p.expectService()
	p.whorl(0, "rollout", "apply", p.path("p.hcl"))
	p.agent.expect("package.p.state=complete")
	contains(t, p.read("state/publishers.json"), "facts.json")
	p.agent.stop()

	t.Log("while running")
	p.agent = p.start()
	p.expectCurrentFacts()
	testenv.Eventually(t, "no save is due", func() bool {
		return strings.Contains(p.read("state/node.json"), fmt.Sprintf(`"index":%d,`, p.agent.node().Index))
	})
	restore = damage(p.machine)
	p.expectService()
	p.agent.logs("cannot save facts and history", cause)
	index := p.agent.node().Index
	restore()
	p.agent.stop()

	p.agent = p.start()
	p.expectCurrentFacts()
	p.agent.expect("package.p.state=complete")
	if now, corrupt := p.agent.node().Index, p.setAside("*"); now <= index || len(corrupt) > 0 {
		t.Errorf("the index went from %d to %d, and the corrupt files hold %q", index, now, corrupt)
	}
	if p.agent.changesTo(fmt.Sprintf("cni.network.n%d.ready", p.changes), index) != nil {
		t.Error("the last change was not saved once the disk was mended")
	}
}

func TestFaultACorruptFileOnAReadOnlyDisk(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	p := newFaultMachine(newMachine(t))
	p.smallDisk()
	p.write("state/node.json", "{torn")
	restore := p.protectDisk()
	p.whorl(1, "agent").logs("cannot open state.lock: read-only file system")
	restore()

	p.write("state/state.lock", "")
	restore = p.protectDisk()
	p.agent = p.start()
	p.agent.logs("cannot be set aside")
	p.expectService()
	restore()
	p.agent.stop()
	p.expectSetAside("node.json", "{torn")
}

func TestFaultEveryStateFileIsDamaged(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	p := newFaultMachine(newMachine(t))
	p.withIMEXStandIn()
	p.configure(`name = "solo", fleet { allow_rollouts = true }`)
	p.agent = p.start()

	for _, damage := range []func(string) string{
		func(text string) string { return text[:len(text)/2] },
		func(string) string { return "" },
		func(text string) string { return strings.Repeat("\x00", len(text)) },
		func(string) string { return `{"format": 1, "data": "of the wrong type"}` },
	} {
		p.write("hold-solo-config", "")
		p.whorl(0, "rollout", "apply", p.packageFile("1.0.0", "a", ""))
		p.agent.expect("package.p.stage=config", "imex.ready=true")
		p.agent.stop()
		p.write("state/step.json", `{"format": 1, "data": {}}`) // only a kill leaves one
		damaged := map[string]string{}
		for _, name := range []string{"index", "node", "cni-plugins", "daemons", "publishers", "imex", "fleet", "step"} {
			name += ".json"
			damaged[name] = damage(testenv.Read(t, p.path("state/"+name)))
			p.write("state/"+name, damaged[name])
		}
		if all, _ := filepath.Glob(p.path("state/*.json")); len(all) != len(damaged) {
			t.Fatalf("this test leaves out one of %q", all)
		}

		p.agent = p.start()
		for name, content := range damaged {
			p.agent.logs("was set aside: file=" + p.path("state/"+name))
			p.expectSetAside(name, content)
		}
		p.expectService()
		p.agent.expectState("package", client.StateDegraded, "fleet.json.corrupt-")
	}

	t.Log("the lost rollout is reported until the operator has dealt with it")
	p.agent.stop()
	p.agent = p.start()
	p.agent.expectState("package", client.StateDegraded, "apply each package again")
	p.remove("hold-solo-config")
	p.whorl(0, "rollout", "apply", p.path("p.hcl"))
	p.agent.expect("package.p.state=complete")
	kept, _ := filepath.Glob(p.path("state/fleet.json.corrupt-*"))
	for _, path := range kept {
		testenv.Must(t, os.Remove(path))
	}
	p.agent.reload()
	p.agent.expectState("package", client.StateOK, "")
}

func TestFaultADamagedLeaseFile(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	p := newFaultMachine(fleetMachine(t, "n1", startEtcd(t, 1).endpoints(), `lease_ttl = "5s"`))
	p.start().expectMembership("").kill()
	torn := testenv.Read(t, p.path("state/member.json"))[:20]
	p.write("state/member.json", torn)

	p.agent = p.start()
	p.agent.logs("was set aside: file=" + p.path("state/member.json"))
	p.expectSetAside("member.json", torn)
	p.expectService()
	p.agent.expectMembership("").expectMembers(p.change(), "n1")
}

// Moving every saved time stands in for a clock that jumped while whorl was stopped.
func TestFaultSavedTimesFromAnotherDecade(t *testing.T) {
	t.Parallel()
	for name, years := range map[string]int{"future": 10, "past": -10} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newFaultMachine(newMachine(t))
			p.withIMEXStandIn()
			const restarts = `daemon "follower" { command = ["/bin/sleep", "600"], on_change { facts = ["cni.*"], action = "restart" } }`
			p.configure(restarts)
			p.agent = p.start()
			p.agent.expect("imex.ready=true", "daemon.follower.state=running")
			p.awaitFile("heard", "start\n")
			p.configure(restarts + `, imex { peers = ["192.0.2.1", "192.0.2.2"] }`)
			p.agent.reload()
			p.awaitFile("heard", "start\nsignal\n")
			p.expectService()
			p.agent.stop()

			year, then := regexp.MustCompile(`"\d{4}-\d\d-\d\dT`), time.Now().AddDate(years, 0, 0).Format(`"2006-01-02T`)
			for _, file := range []string{"state/node.json", "state/daemons.json", "state/imex.json"} {
				contains(t, testenv.Read(t, p.write(file, year.ReplaceAllString(p.read(file), then))), then)
			}

			p.agent = p.start()
			p.agent.expect("imex.ready=true", "daemon.follower.state=running")
			p.awaitFile("heard", "start\nsignal\nstart\n")
			first := p.agent.invocation("follower")
			p.expectService()
			testenv.Eventually(t, "on_change acts", func() bool { return p.agent.invocation("follower") != first })
			p.configure(restarts + `, imex { peers = ["192.0.2.1", "192.0.2.3"] }`)
			p.agent.reload()
			p.hears("start signal start signal")
			if actions := strings.Count(p.agent.stderr.String(), "action=restart"); actions != 1 {
				t.Errorf("one change led to %d restarts", actions)
			}
		})
	}
}
