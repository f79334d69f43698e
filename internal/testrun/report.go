package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// event is a line of "go test -json"; see "go doc test2json".
type event struct {
	Action, Package, Test, Output string
}

// testID names a test or subtest. With no name it is the package itself.
type testID struct{ pkg, name string }

func (id testID) String() string {
	return strings.TrimSpace(strings.TrimPrefix(id.pkg, "github.com/whorl-agent/whorl/") + " " + id.name)
}

// report counts tests and subtests alike.
type report struct {
	out     io.Writer
	verbose bool

	running        map[testID][]string // the output so far
	failedPackages map[string]bool     // those with a failed test

	passed  int
	failed  []string
	skipped map[string][]string // tests, by reason
}

func newReport(out io.Writer, verbose bool) *report {
	return &report{out: out, verbose: verbose,
		running: map[testID][]string{}, failedPackages: map[string]bool{}, skipped: map[string][]string{}}
}

func (r *report) read(events io.Reader) {
	lines := bufio.NewReader(events)
	for {
		line, err := lines.ReadString('\n')
		var e event
		if json.Unmarshal([]byte(line), &e) == nil {
			r.add(e)
		} else {
			fmt.Fprint(r.out, line)
		}
		if err != nil {
			return
		}
	}
}

func (r *report) add(e event) {
	id := testID{e.Package, e.Test}
	switch e.Action {
	case "build-output":
		fmt.Fprint(r.out, e.Output)
	case "output":
		r.running[id] = append(r.running[id], e.Output)
		if r.verbose {
			fmt.Fprint(r.out, e.Output)
		}
	case "pass", "fail", "skip":
		if e.Test == "" {
			r.endPackage(id, e.Action)
		} else {
			r.endTest(id, e.Action)
		}
		delete(r.running, id)
	}
}

func (r *report) endTest(id testID, action string) {
	switch action {
	case "pass":
		r.passed++
	case "skip":
		reason := skipReason(r.running[id])
		r.skipped[reason] = append(r.skipped[reason], id.String())
	case "fail":
		r.failed = append(r.failed, id.String())
		r.failedPackages[id.pkg] = true
		r.show(id)
	}
}

func (r *report) endPackage(id testID, action string) {
	if action == "fail" {
		// A timeout or a crash leaves tests with no verdict.
		for _, test := range slices.SortedFunc(maps.Keys(r.running), func(a, b testID) int { return strings.Compare(a.name, b.name) }) {
			if test.pkg == id.pkg && test.name != "" {
				r.endTest(test, action)
				delete(r.running, test)
			}
		}
		if !r.failedPackages[id.pkg] {
			r.failed = append(r.failed, id.String())
		}
	}
	if action != "skip" { // it has no tests
		r.show(id)
	}
}

// show prints what "go test" would without -v.
func (r *report) show(id testID) {
	if r.verbose {
		return
	}
	for _, line := range r.running[id] {
		if !strings.HasPrefix(line, "=== ") && line != "PASS\n" && line != "testing: warning: no tests to run\n" {
			fmt.Fprint(r.out, line)
		}
	}
}

var logLine = regexp.MustCompile(`^\s+\S+\.go:\d+: (.+)`)

// skipReason returns the last thing that a test logged.
func skipReason(output []string) string {
	for _, line := range slices.Backward(output) {
		if match := logLine.FindStringSubmatch(line); match != nil {
			return match[1]
		}
	}
	return "no reason was given"
}

func (r *report) printSkipped() {
	for _, reason := range slices.Sorted(maps.Keys(r.skipped)) {
		tests := r.skipped[reason]
		cause, remedy, hasRemedy := strings.Cut(reason, "; ")
		fmt.Fprintf(r.out, "\nSkipped %d: %s\n", len(tests), cause)
		if hasRemedy {
			fmt.Fprintf(r.out, "  To run them: %s\n", remedy)
		}
		r.list(tests)
	}
}

func (r *report) printTotals() {
	if len(r.failed) > 0 {
		fmt.Fprintln(r.out, "\nFailed:")
		r.list(r.failed)
	}
	skipped := 0
	for _, tests := range r.skipped {
		skipped += len(tests)
	}
	fmt.Fprintf(r.out, "\n%d passed, %d failed, %d skipped\n", r.passed, len(r.failed), skipped)
}

func (r *report) list(tests []string) {
	for _, test := range slices.Sorted(slices.Values(tests)) {
		fmt.Fprintf(r.out, "    %s\n", test)
	}
}
