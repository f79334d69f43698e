// Package testenv finds what tests need from outside the repository: programs,
// the corpus of real files, and namespaces of their own.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"
)

const (
	strictVariable   = "WHORL_TEST_NO_SKIP"
	isolatedVariable = "WHORL_TEST_ISOLATED"

	// Patience bounds a wait for something that should happen at once. It is
	// long because it only matters when a test fails.
	Patience = 60 * time.Second
)

// Skip skips the test, or fails it where WHORL_TEST_NO_SKIP is set, as in CI.
func Skip(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv(strictVariable) != "" {
		t.Fatalf("%s (and %s forbids skipping)", reason, strictVariable)
	}
	t.Skip(reason)
}

// Program returns the path of a program on PATH, or skips.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Skip(t, name+" is not on PATH")
	}
	return path
}

// CNIPlugins returns the folder of Debian's CNI plugins, or skips.
func CNIPlugins(t testing.TB) string {
	t.Helper()
	const dir = "/usr/lib/cni"
	if _, err := os.Stat(dir + "/bridge"); err != nil {
		Skip(t, "the package containernetworking-plugins is not installed")
	}
	return dir
}

// Repo returns the root of the repository.
func Repo() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Shared returns a path in the shared folder beside the repository, or skips.
func Shared(t testing.TB, elem ...string) string {
	t.Helper()
	path := filepath.Join(Repo(), "..", "shared", filepath.Join(elem...))
	if _, err := os.Stat(path); err != nil {
		Skip(t, "../shared/"+filepath.Join(elem...)+" is missing")
	}
	return path
}

// Expected returns the corpus's table for one of its folders: the wanted values
// by key, for each file's full path.
func Expected(t testing.TB, folder string) map[string]map[string]string {
	t.Helper()
	path := Shared(t, "corpus", "EXPECTED.tsv")
	table := map[string]map[string]string{}
	for line := range strings.SplitSeq(Read(t, path), "\n") {
		cells := strings.Split(line, "\t")
		if len(cells) != 3 || !strings.HasPrefix(cells[0], folder+"/") {
			continue
		}
		file := filepath.Join(filepath.Dir(path), cells[0])
		if table[file] == nil {
			table[file] = map[string]string{}
		}
		table[file][cells[1]] = cells[2]
	}
	if len(table) == 0 {
		t.Fatalf("%s has no rows for %s", path, folder)
	}
	return table
}

// Isolate runs a top-level test again in new network, PID and mount namespaces.
// It returns true in that copy. The original gets false, and must return.
func Isolate(t *testing.T) bool {
	t.Helper()
	if os.Getenv(isolatedVariable) == t.Name() {
		return true
	}
	tool := Shared(t, "tools", "isolated")
	Program(t, "ip")
	if out, err := exec.Command(tool, "true").CombinedOutput(); err != nil {
		Skip(t, fmt.Sprintf("cannot make namespaces: %v: %s", err, out))
	}
	timeout := "8m"
	if _, limited := t.Deadline(); !limited {
		timeout = "0"
	}
	// The shell is process 1 there, and reaps orphans.
	cmd := exec.CommandContext(t.Context(), tool, "bash", "-c", `"$@"; exit $?`, "bash",
		os.Args[0], "-test.v", "-test.timeout="+timeout, "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	cmd.Env = append(os.Environ(), isolatedVariable+"="+t.Name())
	out, err := cmd.CombinedOutput()
	switch {
	case err != nil:
		t.Fatalf("%v\n%s", err, out)
	case strings.Contains(string(out), "--- SKIP: "+t.Name()+" "):
		t.Skipf("%s", out)
	case !strings.Contains(string(out), "--- PASS: "+t.Name()+" "):
		t.Fatalf("the isolated copy did not run:\n%s", out)
	}
	return false
}

// Eventually waits until done reports true, for conditions with no event to
// wait on.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}
