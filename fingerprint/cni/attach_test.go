package cni

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// attaching is an active agent's source, with attach_test on for every network.
type attaching struct {
	*machine
	f *fingerprinter
}

func newAttaching(t *testing.T, every networkSettings) attaching {
	m := newMachine(t)
	every.attachTest = new(true)
	m.cfg.Watch.Enabled, m.blocks = true, map[string]networkSettings{everyNetwork: every}
	a := attaching{m, m.fingerprinter()}
	a.f.attacher.activate()
	return a
}

// logging installs a plugin that runs a line at ADD and another at DEL, and logs both commands.
func (a attaching) logging(name, add, del string) {
	a.plugin(name, speaks+` && exit
		[ -n "$CNI_COMMAND" ] || exit 1
		cd `+a.runs+`; echo "$CNI_COMMAND ${0##*/}" >>log
		case $CNI_COMMAND in
		ADD) `+add+`; echo '{"cniVersion":"1.0.0"}' ;;
		DEL) `+del+` ;;
		esac`)
}

func (a attaching) log() string {
	data, _ := os.ReadFile(filepath.Join(a.runs, "log"))
	return strings.ReplaceAll(strings.TrimSpace(string(data)), "\n", ", ")
}

// await runs the source until its result has a text, as "key=value" or in a warning.
func (a attaching) await(text string) (result fingerprint.Result) {
	a.t.Helper()
	testenv.Eventually(a.t, text, func() bool {
		result = testenv.ResultOf(a.t, a.f)
		all := strings.Join(result.Warnings, "\n")
		for key, value := range result.Facts {
			all += "\n" + key + "=" + value
		}
		return strings.Contains(all, text)
	})
	return result
}

func (a attaching) records() int {
	entries, _ := os.ReadDir(filepath.Join(a.cfg.StateDir, attachDir))
	return len(entries)
}

const refuse = `{ echo "{\"code\":11,\"msg\":\"no room for $CNI_CONTAINERID\"}"; exit 1; }`

func TestAttach(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	t.Run("runs once, and again at a change or a reload", func(t *testing.T) {
		a := newAttaching(t, networkSettings{})
		a.logging("p", "[ ! -e full ] || "+refuse, ":")
		a.file("n.conflist", conflist("n", "p"))
		testenv.CheckUnknown(t, testenv.ResultOf(t, a.f), "cni.network.n.ready", "cni.network.n.reason", "cni.ready", "cni.reason")
		result := a.await("cni.ready=true")
		if a.log() != "ADD p, DEL p" || result.RecheckAfter < defaultAttachInterval/2 || a.records() > 0 {
			t.Errorf("log %q, next run in %s, %d records", a.log(), result.RecheckAfter, a.records())
		}
		testenv.Write(t, a.runs+"/full", "")
		a.f.configure(a.f.settings)
		a.await(`cni.reason=the attach test failed: plugin type="p" failed (add): no room for ID`)
		testenv.Must(t, os.Remove(a.runs+"/full"))
		a.file("n.conflist", conflist("n", "p", "p"))
		a.await("cni.ready=true")
	})

	t.Run("repeats", func(t *testing.T) {
		a := newAttaching(t, networkSettings{attachInterval: 20 * time.Millisecond})
		a.logging("p", "[ ! -e full ] || "+refuse, ":")
		a.file("n.conflist", conflist("n", "p"))
		a.await("cni.ready=true")
		testenv.Write(t, a.runs+"/full", "")
		a.await("cni.ready=false")
		testenv.Must(t, os.Remove(a.runs+"/full"))
		a.await("cni.ready=true")
	})

	t.Run("a hung ADD is killed and deleted", func(t *testing.T) {
		a := newAttaching(t, networkSettings{})
		a.f.attacher.timeout = 4 * time.Second
		a.logging("p", "sleep 600", ":")
		a.file("n.conflist", conflist("n", "p"))
		a.await("failed (add): no answer within 4s")
		if a.log() != "ADD p, DEL p" || a.records() > 0 {
			t.Errorf("log %q, %d records", a.log(), a.records())
		}
	})

	t.Run("a plugin that refuses ADD may refuse DEL", func(t *testing.T) {
		a := newAttaching(t, networkSettings{})
		a.logging("p", ":", ":")
		a.logging("q", refuse, refuse)
		a.file("n.conflist", conflist("n", "p", "q"))
		wantWarnings(t, a.await("cni.ready=false"))
		if a.log() != "ADD p, ADD q, DEL q, DEL p" || a.records() > 0 {
			t.Errorf("log %q, %d records", a.log(), a.records())
		}
	})

	t.Run("a failing DEL stops further ADDs", func(t *testing.T) {
		a := newAttaching(t, networkSettings{attachInterval: 20 * time.Millisecond})
		a.logging("p", ":", "[ -e mended ] || "+refuse)
		a.file("n.conflist", conflist("n", "p"))
		result := a.await("the DEL of the last one keeps failing")
		wantWarnings(t, result, "the DEL of an attach test failed, and is tried again", "cannot tell")
		if wantFact(t, result, "cni.ready", ""); strings.Count(a.log(), "ADD") != 1 {
			t.Errorf("log %q", a.log())
		}
		testenv.Write(t, a.runs+"/mended", "")
		wantWarnings(t, a.await("cni.ready=true"))
	})

	t.Run("a network that it could harm gets none", func(t *testing.T) {
		a := newAttaching(t, networkSettings{})
		a.logging("p", ":", ":")
		a.logging("host-device", ":", ":")
		a.plugins("static", "host-local")
		a.file("1.conf", single("device", `"type":"host-device","device":"lo"`))
		a.file("2.conf", single("static", `"type":"p","ipam":{"type":"static","addresses":[{"address":"192.0.2.2/24"}]}`))
		a.file("3.conf", single("pool", `"type":"p",`+pool))
		a.cfg.Root = testenv.Tree(t, map[string]string{"proc/1/comm": "init"})
		a.f.configure(newSettings(a.cfg, "", a.blocks))
		wantWarnings(t, a.await("cni.ready=true"), "would take a link away", "static address", "is not the machine's")
		if a.f.attacher.stop(); a.log() != "" {
			t.Errorf("log %q", a.log())
		}
	})
}

func TestOnlyItsOwnRecordsAreUndone(t *testing.T) {
	a := newAttaching(t, networkSettings{})
	a.logging("p", ":", ":")
	dir := filepath.Join(a.cfg.StateDir, attachDir)
	record := `{"format":1,"data":{"container_id":"c","network":"n","plugins":[{"type":"p"}],"path":["` + a.bin + `"]}}`
	for _, name := range []string{"notes", "n-0123456789ab"} {
		testenv.Write(t, filepath.Join(dir, name, "attachment.json"), record)
	}
	testenv.Must(t, os.Chmod(dir+"/n-0123456789ab", 0o777))
	wantWarnings(t, a.await("another user can write in it"), "n-0123456789ab")
	if a.f.attacher.stop(); a.log() != "" || a.records() != 2 {
		t.Errorf("log %q, %d records", a.log(), a.records())
	}
}
