package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// report prints tables, and records which targets were met.
type report struct {
	out      io.Writer
	met      int
	unjudged map[string]int // by the program that is missing
	missed   []string
}

func (r *report) printf(format string, args ...any) { _, _ = fmt.Fprintf(r.out, format, args...) }

func (r *report) table(columns ...string) {
	r.printf("\n")
	r.row(columns...)
	r.printf("%s|\n", strings.Repeat("|---", len(columns)))
}

func (r *report) row(cells ...string) { r.printf("| %s |\n", strings.Join(cells, " | ")) }

// judge records whether a target was met, and returns its cell.
func (r *report) judge(measure string, met bool) string {
	if !met {
		r.missed = append(r.missed, measure)
		return "**MISSED**"
	}
	r.met++
	return "met"
}

// skip records a target that needs a missing program, and returns its cell.
func (r *report) skip(missing string) string {
	if r.unjudged == nil {
		r.unjudged = map[string]int{}
	}
	r.unjudged[missing]++
	return "not judged"
}

// medianRow prints a row whose target is a median under a limit in milliseconds.
func (r *report) medianRow(measure string, took samples, limit float64) {
	r.row(measure, took.String(), fmt.Sprintf("median under %g ms", limit), r.judge(measure, took.median() < limit))
}

// ratioTable starts a table of [report.ratioCells].
func (r *report) ratioTable(own, base string) {
	r.table("Measure", own, base, "Ratio of medians", "Target", "Result")
}

// ratioCells judges that one median is at most limit times another.
func (r *report) ratioCells(measure string, own, base samples, limit float64) []string {
	ratio := own.median() / base.median()
	return []string{measure, own.String(), base.String(), figure(ratio) + "×", atMost(limit), r.judge(measure, ratio <= limit)}
}

func atMost(limit float64) string { return fmt.Sprintf("at most %g×", limit) }

// comparisonTable starts a table of [report.compare] rows.
func (r *report) comparisonTable(unit string) {
	r.table("Measure", "whorl"+unit, "Nomad"+unit, "Nomad ÷ whorl", "Target", "Result")
}

const timeColumns = ", ms: mean / median / p99"

// compare prints a row whose target is that Nomad's mean is over factor times whorl's.
func (r *report) compare(measure string, c comparison, factor float64) {
	var ratio, result string
	if len(c.nomad) == 0 {
		ratio, result = "-", r.skip("Nomad")
	} else {
		ratio = figure(c.nomad.mean()/c.whorl.mean()) + "×"
		result = r.judge(measure, c.nomad.mean() > factor*c.whorl.mean())
	}
	r.row(measure, c.whorl.String(), c.nomad.String(), ratio, fmt.Sprintf("over %g×", factor), result)
}

func (r *report) printSummary() {
	r.printf("\nTargets: %d met, %d missed", r.met, len(r.missed))
	if len(r.missed) > 0 {
		r.printf(" (%s)", strings.Join(r.missed, "; "))
	}
	for _, missing := range slices.Sorted(maps.Keys(r.unjudged)) {
		r.printf(", %d not judged because %s is missing", r.unjudged[missing], missing)
	}
	r.printf(".\n")
}
