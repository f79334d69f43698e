package cni

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestGrace(t *testing.T) {
	const good = `{"cniVersion":"1.0.0","name":"a","type":"absent"}`
	testenv.FakeTime(t, func(t *testing.T) {
		dir := testenv.Tree(t, map[string]string{"1.conf": good})
		f, s := newFingerprinter(newCache()), settings{runtime: containerd, configDirs: []string{dir}}
		f.configure(s)
		want := func(file, invalid string, recheck time.Duration) {
			t.Helper()
			result, err := f.Fingerprint(t.Context())
			testenv.Must(t, err)
			if file != "" {
				file = dir + "/" + file
			}
			if result.Facts["cni.network.a.file"] != file || result.Facts["cni.invalid_files"] != invalid || result.RecheckAfter != recheck {
				t.Fatalf("got %+v", result)
			}
		}
		want("1.conf", "0", 0)

		// A file that stays broken, and a new one.
		testenv.Write(t, dir+"/1.conf", "{")
		testenv.Write(t, dir+"/new.conf", "")
		want("1.conf", "0", graceQuiet)
		time.Sleep(graceQuiet)
		want("", "2", 0)

		// A rename needs no grace; a removal gets it.
		testenv.Must(t, os.Remove(dir+"/new.conf"))
		testenv.Write(t, dir+"/1.conf", good)
		want("1.conf", "0", 0)
		testenv.Must(t, os.Rename(dir+"/1.conf", dir+"/2.conf"))
		want("2.conf", "0", 0)
		testenv.Must(t, os.RemoveAll(dir))
		want("2.conf", "0", graceQuiet)

		// One that is written wrongly for ever is found out.
		for i := range graceLimit / graceQuiet {
			testenv.Write(t, dir+"/2.conf", fmt.Sprintf("%*s", int(i)+1, "{"))
			want("2.conf", "0", graceQuiet)
			time.Sleep(graceQuiet)
		}
		testenv.Write(t, dir+"/2.conf", "{")
		want("", "1", 0)

		// A reload gives no grace.
		testenv.Write(t, dir+"/2.conf", good)
		want("2.conf", "0", 0)
		testenv.Write(t, dir+"/2.conf", "{")
		f.configure(s)
		want("", "1", 0)
	})
}

func TestSTATUSOfAPluginBeingReplacedIsNotBelieved(t *testing.T) {
	dir := testenv.Tree(t, map[string]string{"a.conf": `{"cniVersion":"1.1.0","name":"a","type":"p"}`})
	testenv.Script(t, dir+"/p", `echo '{"cniVersion":"1.1.0","supportedVersions":["1.1.0"]}'`)
	f := newFingerprinter(newCache())
	f.configure(settings{runtime: containerd, configDirs: []string{dir}, path: []string{dir}})
	_, err := f.Fingerprint(t.Context())
	testenv.Must(t, err)

	testenv.Script(t, dir+"/p", "exit 1")
	f.checker.due = nil
	_, err = f.Fingerprint(t.Context())
	testenv.Must(t, err)
	var last checkState
	testenv.Eventually(t, "the check has ended", func() bool {
		f.checker.mu.Lock()
		defer f.checker.mu.Unlock()
		last = *f.checker.checks[dir+"/a.conf"]
		return !last.checking
	})
	if last.reason != "" {
		t.Errorf("reason %q", last.reason)
	}
}
