package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// externalBlock declares a fingerprinter that runs the shell text in "<name>.sh".
func externalBlock(name, settings string) string {
	return fmt.Sprintf("fingerprinter %q {\ncommand = [\"/bin/sh\", \"$DIR/%[1]s.sh\"]\n%s\n}\n", name, settings)
}

// setExternal replaces a fingerprinter's shell text atomically, since it may be running.
func (m *machine) setExternal(name, body string) {
	m.t.Helper()
	m.write(name+".new", body+"\n")
	m.rename(name+".new", name+".sh")
}

// hangingExternal waits on a child, and leaves both process ids in "hung".
const hangingExternal = `sleep 600 & echo $$ $! >"$DIR/hung"; wait`

func (m *machine) awaitHungExternal() (pids []string) {
	m.t.Helper()
	testenv.Eventually(m.t, "the fingerprinter hangs", func() bool {
		text := m.read("hung")
		pids = strings.Fields(text)
		return strings.HasSuffix(text, "\n")
	})
	return pids
}

func TestExternalIsAddedChangedAndRemovedByReload(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	a := m.start()
	hostname := a.node().Attributes["unique.hostname"]

	m.setExternal("site", "echo rack=r1; echo row=4; echo unique.hostname=mine")
	m.configure(externalBlock("site", ""))
	m.whorl(0, "reload").prints("site.rack")
	a.expectNow("site.rack=r1", "site.row=4", "unique.site.hostname=mine", "unique.hostname="+hostname)

	m.configure(`fingerprinter "site" { command = ["/bin/echo", "{\"rack\": {\"id\": 2}}"] }`)
	a.hangUp()
	a.expect("site.rack.id=2", "!site.row", "!unique.site.")

	m.configure(`fingerprinter "site" { command = ["/bin/true"] }`)
	a.reload()
	a.expectNow("!site.")
	a.expectState("site", client.StateAbsent, "")

	m.configure(externalBlock("site", ""))
	a.reload()
	a.expectNow("site.rack=r1")
	m.configure("")
	a.reload()
	a.expectNow("!site.", "!unique.site.")
	if status, listed := a.node().Fingerprinters["site"]; listed {
		t.Errorf("a removed fingerprinter is still listed: %+v", status)
	}
}

func TestExternalRunsOnItsIntervalOrItsPaths(t *testing.T) {
	t.Parallel()
	m := watched(t)
	m.setExternal("timed", "echo v=0")
	m.setExternal("paths", `cat "$DIR/later/facts" "$DIR"/directory/* 2>/dev/null; true`)
	m.configure(externalBlock("timed", `interval = "100ms"`) + externalBlock("paths", `watch = ["$DIR/later/facts", "$DIR/directory"]`))
	a := m.start()
	for _, value := range []string{"1", "2"} {
		m.setExternal("timed", "echo v="+value)
		a.expect("timed.v=" + value)
		m.write("later/facts", "file="+value+"\n")
		a.expect("paths.file=" + value)
		m.write("directory/"+value, "directory"+value+"=yes\n")
		a.expect("paths.directory" + value + "=yes")
	}
	m.remove("later")
	a.expect("!paths.file", "paths.directory2=yes")
}

func TestFailingExternalIsStaleAloneAndKeepsItsFacts(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ body, settings, cause string }{
		"exit":     {body: "echo v=partial; echo no controller >&2; exit 3", cause: "exit status 3: no controller"},
		"crash":    {body: "echo v=partial; kill -KILL $$", cause: "signal: killed"},
		"hang":     {body: "echo v=partial; sleep 600", settings: `timeout = "200ms"`, cause: "no answer within 200ms"},
		"flood":    {body: "yes v=partial", cause: "more than the limit of 1 MiB"},
		"garbage":  {body: "echo v=partial; echo oops", cause: `line 2: "oops" is not key=value`},
		"cut JSON": {body: `echo '{"v": "partial",'`, cause: "line 1: unexpected end of JSON input"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			configure := func(settings string) { m.configure(externalBlock("frail", settings) + externalBlock("sound", "")) }
			m.setExternal("frail", "echo v=1")
			m.setExternal("sound", "echo v=1")
			configure("")
			a := m.start()
			before := a.expect("frail.v=1", "sound.v=1").Index

			m.setExternal("frail", fault.body)
			m.setExternal("sound", "echo v=2")
			configure(fault.settings)
			a.reload()
			a.expectNow("frail.v=1", "sound.v=2")
			a.expectState("frail", client.StateStale, fault.cause)
			for other, status := range a.node().Fingerprinters {
				if other != "frail" && status.State == client.StateStale {
					t.Errorf("%s is stale too: %s", other, status.Error)
				}
			}
			m.whorl(0, "health")
			strict := m.whorl(1, "health", "-strict")
			if said := strict.stdout.String() + strict.stderr.String(); !strings.Contains(said, "frail") || !strings.Contains(said, fault.cause) {
				t.Errorf("health -strict does not name the cause: %s", said)
			}

			m.setExternal("frail", "echo v=2")
			configure("")
			a.reload()
			m.whorl(0, "health", "-strict")
			if got := a.changesTo("frail.v", before); !slices.Equal(got, []string{"2"}) {
				t.Errorf("frail.v took the values %q", got)
			}
		})
	}
}

func TestExternalLosesItsFactsAfterStaleAfter(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.script("plugin", "echo v=1")
	m.configure(`stale_after = "200ms", fingerprinter "site" { command = ["$DIR/plugin"] }`)
	a := m.start()
	a.expect("site.v=1")

	m.rename("plugin", "away")
	a.reload()
	a.expect("!site.")
	a.expectState("site", client.StateStale, "cannot run "+m.path("plugin")+": no such file")

	m.rename("away", "plugin")
	a.reload()
	a.expectNow("site.v=1")
}

func TestExternalThatHangsAcrossARestart(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.setExternal("site", "echo v=1")
	m.configure(externalBlock("site", `timeout = "1h"`))
	a := m.start()
	before := a.expect("site.v=1").Index

	m.setExternal("site", hangingExternal)
	stopDuringHang := func(pids []string) {
		a.stop()
		testenv.Eventually(t, "the program and its child are gone", func() bool { return !slices.ContainsFunc(pids, testenv.Alive) })
		m.remove("hung")
	}
	a.hangUp()
	stopDuringHang(m.awaitHungExternal())

	a = m.launch()
	pids := m.awaitHungExternal()
	testenv.Eventually(t, "the agent answers", func() bool {
		_, err := a.api.Node(t.Context())
		return err == nil
	})
	a.expectNow("site.v=1")
	a.expectState("site", client.StateStale, "")
	stopDuringHang(pids)

	m.setExternal("site", "echo v=2")
	a = m.start()
	a.expect("site.v=2")
	if got := a.changesTo("site.v", before); !slices.Equal(got, []string{"2"}) {
		t.Errorf("site.v took the values %q", got)
	}
}

func TestExamplePlugins(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	plugins := filepath.Join(testenv.Repo(), "examples/plugins")
	m.configure(fmt.Sprintf(`fingerprinter "raid" { command = [%q] }, fingerprinter "disk" { command = [%q] }`, plugins+"/raid-facts", plugins+"/disk-facts"))
	describe := func(root string) (node client.Node) {
		testenv.Must(t, json.Unmarshal([]byte(m.whorl(0, "fingerprint", "-json", "-root", root, "raid.", "disk.", "unique.disk.").stdout.String()), &node))
		for _, name := range []string{"raid", "disk"} {
			if status := node.Fingerprinters[name]; status.State != client.StateOK && status.State != client.StateAbsent {
				t.Errorf("%s under %s: %+v", name, root, status)
			}
		}
		return node
	}
	describe("/")
	if diff := cmp.Diff(map[string]string{"disk.names": ""}, describe(t.TempDir()).Attributes); diff != "" {
		t.Errorf("an empty machine: %s", diff)
	}

	m.link("a root", testenv.Tree(t, map[string]string{
		"sys/block/md0/md/level": "raid1\n", "sys/block/md0/md/raid_disks": "2\n", "sys/block/md0/md/degraded": "0\n",
		"sys/block/md1/md/level": "raid0\n", "sys/block/md1/md/raid_disks": "5 (4)\n",
		"sys/block/md127/md/level": "",

		"sys/block/nvme0n1/size": "7501476528\n", "sys/block/nvme0n1/queue/rotational": "0\n", "sys/block/nvme0n1/removable": "0\n",
		"sys/block/nvme0n1/device/model": `Fast 2.5" \ drive   ` + "\n", "sys/block/nvme0n1/device/serial": "  S64H01 \n",
		"sys/block/cciss!c0d0/size": "4096\n", "sys/block/cciss!c0d0/queue/rotational": "1\n", "sys/block/cciss!c0d0/device/model": "\n",
		"sys/block/nvme0c0n1/hidden": "1\n", "sys/block/nvme0c0n1/device/model": "a path\n",
		"sys/block/sr0/removable": "1\n", "sys/block/sr0/device/model": "DVD\n",
		"sys/block/loop0/size": "0\n",
	}))
	want := map[string]string{
		"raid.count": "2", "raid.healthy": "true",
		"raid.md0.level": "raid1", "raid.md0.disks": "2", "raid.md0.degraded": "false",
		"raid.md1.level": "raid0", "raid.md1.disks": "5", "raid.md1.degraded": "false",

		"disk.names":         "cciss_c0d0,nvme0n1",
		"disk.nvme0n1.model": `Fast 2.5" \ drive`, "disk.nvme0n1.size_mib": "3662830", "disk.nvme0n1.rotational": "false",
		"disk.cciss_c0d0.size_mib": "2", "disk.cciss_c0d0.rotational": "true",
		"unique.disk.nvme0n1.serial": "S64H01",
	}
	if diff := cmp.Diff(want, describe(m.path("a root")).Attributes); diff != "" {
		t.Error(diff)
	}

	m.write("a root/sys/block/md0/md/degraded", "1\n")
	maps.Copy(want, map[string]string{"raid.healthy": "false", "raid.md0.degraded": "true"})
	if diff := cmp.Diff(want, describe(m.path("a root")).Attributes); diff != "" {
		t.Errorf("with a failed disk: %s", diff)
	}
}

func TestAProgramsConfigFollowsSIGHUP(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.script("echo-config", `printf %s "$WHORL_PLUGIN_CONFIG"`)
	m.configure(`fingerprinter "raid" { command = ["$DIR/echo-config"], config { controller = 0, note = "$(id) \"é\"" } }`)
	a := m.start()
	a.expect("raid.controller=0", `raid.note=$(id) "é"`)
	m.configure(`fingerprinter "raid" { command = ["$DIR/echo-config"], config { controller = "1" } }`)
	a.hangUp()
	a.expect("raid.controller=1", "!raid.note")

	m.configure("fingerprinter \"raid\" { command = [\"$DIR/echo-config\"]\nconfig { controller = [1] } }")
	m.whorl(1, "reload").logs("50-test.hcl:2: controller must be a single value")
	a.expectNow("raid.controller=1")
}
