// Package testenv finds what tests need from outside the repository: programs,
// the corpus of real files, and namespaces of their own.
package testenv

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

const (
	strictVariable   = "WHORL_TEST_NO_SKIP"
	isolatedVariable = "WHORL_TEST_ISOLATED"

	// WaitTimeout bounds a wait for something that should happen at once. It is
	// long because it only matters when a test fails.
	WaitTimeout = 60 * time.Second
)

// Skip skips the test, or fails it where WHORL_TEST_NO_SKIP is set, as in CI.
// The reason is one line, "cause; remedy", and "make test" groups tests by it.
func Skip(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv(strictVariable) != "" {
		t.Fatalf("%s (and %s forbids skipping)", reason, strictVariable)
	}
	t.Skip(reason)
}

// IsRoot reports whether the test can become another user. In an ordinary user's
// [Isolate] the test has user id 0, but no other user exists.
func IsRoot() bool {
	idMap, _ := os.ReadFile("/proc/self/uid_map")
	fields := strings.Fields(string(idMap))
	onlyUser := len(fields) == 3 && fields[2] == "1"
	return os.Geteuid() == 0 && !onlyUser
}

// Root skips unless [IsRoot].
func Root(t testing.TB) {
	t.Helper()
	if !IsRoot() {
		Skip(t, "needs root; run the tests as root")
	}
}

// Repo returns the root of the repository.
func Repo() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Shared returns a path in the corpus, or skips. The first element is "corpus".
func Shared(t testing.TB, elem ...string) string {
	t.Helper()
	shared := filepath.Join(Repo(), "..", "shared")
	if _, err := os.Stat(filepath.Join(shared, "corpus")); err != nil {
		Skip(t, "the corpus of real files is not part of the repository; put it at ../shared/corpus")
	}
	return filepath.Join(shared, filepath.Join(elem...))
}

// Expected returns the corpus's table for one of its directories: the wanted values
// by key, for each file's full path.
func Expected(t testing.TB, dir string) map[string]map[string]string {
	t.Helper()
	path := Shared(t, "corpus", "EXPECTED.tsv")
	table := map[string]map[string]string{}
	for line := range strings.SplitSeq(Read(t, path), "\n") {
		cells := strings.Split(line, "\t")
		if len(cells) != 3 || !strings.HasPrefix(cells[0], dir+"/") {
			continue
		}
		file := filepath.Join(filepath.Dir(path), cells[0])
		if table[file] == nil {
			table[file] = map[string]string{}
		}
		table[file][cells[1]] = cells[2]
	}
	if len(table) == 0 {
		t.Fatalf("%s has no rows for %s", path, dir)
	}
	return table
}

// Eventually waits until done reports true, for conditions with no event to
// wait on.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	const longestPause = 100 * time.Millisecond
	deadline := time.Now().Add(WaitTimeout)
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		if done() {
			return
		}
		if began.After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		if pause < longestPause {
			time.Sleep(pause)
		} else { // a check that runs a program must not take a core for the whole of a long wait
			time.Sleep(min(max(pause, 4*time.Since(began)), time.Second))
		}
	}
}
