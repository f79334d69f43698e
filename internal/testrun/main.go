// Command testrun is the last step of "make test". It runs "go test" in each module,
// shows what failed, and ends by saying which tests were skipped and why.
//
// Usage: testrun MODULE_DIRECTORY... -- GO_TEST_ARGUMENT...
package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
)

func main() {
	args := os.Args[1:]
	divider := slices.Index(args, "--")
	if divider < 1 {
		fmt.Fprintln(os.Stderr, "usage: testrun MODULE_DIRECTORY... -- GO_TEST_ARGUMENT...")
		os.Exit(2)
	}
	if !run(os.Stdout, args[:divider], args[divider+1:], os.Getenv("WHORL_TEST_NO_SKIP") != "") {
		os.Exit(1)
	}
}

// run reports whether the tests passed.
func run(out io.Writer, modules, args []string, forbidSkips bool) bool {
	r := newReport(out, slices.Contains(args, "-v"))
	for _, module := range modules {
		before := len(r.failed)
		// A bad flag or go.mod fails with no event to say so.
		if err := testModule(r, module, args); err != nil && len(r.failed) == before {
			r.failed = append(r.failed, fmt.Sprintf("go test in %s: %v", module, err))
		}
	}
	r.printSkipped()
	if !slices.Contains(args, "-race") {
		fmt.Fprintln(out, "\nThe race detector was off. It needs cgo, as do the tests of NVML, which are not built without it; install gcc.")
	}
	forbidden := forbidSkips && len(r.skipped) > 0
	if forbidden {
		fmt.Fprintln(out, "\nWHORL_TEST_NO_SKIP is set, so a skip fails the run.")
	}
	r.printTotals()
	return len(r.failed) == 0 && !forbidden
}

func testModule(r *report, dir string, args []string) error {
	cmd := exec.Command("go", append([]string{"test", "-json"}, args...)...)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	r.read(events)
	return cmd.Wait()
}
