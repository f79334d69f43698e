package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Isolate runs a top-level test again in new network, mount, PID and UTS namespaces.
// It returns true in that copy. The original gets false, and must return; it takes
// on the results of the copy and its subtests.
func Isolate(t *testing.T) bool {
	t.Helper()
	if os.Getenv(isolatedVariable) == t.Name() {
		return true
	}
	for _, name := range []string{"bash", "ip", "mount", "unshare"} {
		Program(t, name)
	}
	wrapper := filepath.Join(Repo(), "scripts", "isolate")
	if out, err := exec.Command(wrapper, "true").CombinedOutput(); err != nil {
		Skip(t, fmt.Sprintf("cannot make namespaces (%v: %s); allow user namespaces, or run the tests as root outside a container",
			err, strings.Join(strings.Fields(string(out)), " ")))
	}
	timeout := "8m"
	if _, limited := t.Deadline(); !limited {
		timeout = "0"
	}
	// The shell is process 1 there, and reaps orphans.
	cmd := exec.CommandContext(t.Context(), wrapper, "bash", "-c", `"$@"; exit $?`, "bash",
		os.Args[0], "-test.v", "-test.timeout="+timeout, "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	// The race detector would otherwise sleep for a second as the copy exits.
	cmd.Env = append(os.Environ(), isolatedVariable+"="+t.Name(), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	out, err := cmd.CombinedOutput()

	var own testResult
	for _, o := range parseResults(string(out)) {
		if name, isSubtest := strings.CutPrefix(o.test, t.Name()+"/"); isSubtest {
			t.Run(name, o.repeat)
		} else if o.test == t.Name() {
			own = o
		}
	}
	switch {
	case err != nil:
		t.Fatalf("%v\n%s", err, out)
	case own.verdict == "":
		t.Fatalf("the isolated copy did not run:\n%s", out)
	}
	own.repeat(t)
	return false
}

// testResult is how one test ended in the isolated copy.
type testResult struct {
	test    string
	verdict string // PASS, FAIL or SKIP
	lastLog string // for a skip, its reason
}

func (o testResult) repeat(t *testing.T) {
	t.Helper()
	switch o.verdict {
	case "FAIL":
		t.Fatal("failed in the isolated copy")
	case "SKIP":
		t.Skip(o.lastLog)
	}
}

var (
	// Go prints a heading whenever the output passes from one test to another.
	headingLine = regexp.MustCompile(`^=== (?:RUN|CONT|NAME) +(\S+)`)
	logLine     = regexp.MustCompile(`^    \S+\.go:\d+: (.*)`)
	verdictLine = regexp.MustCompile(`^ *--- (PASS|FAIL|SKIP): (\S+) \(`)
)

// parseResults reads the output of a test binary that ran with -test.v.
func parseResults(output string) []testResult {
	var results []testResult
	current, lastLog := "", map[string]string{}
	for line := range strings.Lines(output) {
		if match := headingLine.FindStringSubmatch(line); match != nil {
			current = match[1]
		} else if match := logLine.FindStringSubmatch(line); match != nil {
			lastLog[current] = match[1]
		} else if match := verdictLine.FindStringSubmatch(line); match != nil {
			results = append(results, testResult{test: match[2], verdict: match[1], lastLog: lastLog[match[2]]})
		}
	}
	return results
}
