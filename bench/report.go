package main

import (
	"fmt"
	"io"
	"strings"
)

// report prints tables, and records which targets were met.
type report struct {
	out      io.Writer
	met      int
	unjudged int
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

// comparisonTable starts a table of [report.compare] rows.
func (r *report) comparisonTable(unit string) {
	r.table("Measure", "whorl"+unit, "Nomad"+unit, "Nomad ÷ whorl", "Target", "Result")
}

const timeColumns = ", ms: mean / median / p99"

// compare prints a row whose target is that Nomad's mean is over factor times whorl's.
func (r *report) compare(measure string, c comparison, factor float64) {
	ratio, result := "-", "not judged"
	if len(c.nomad) == 0 {
		r.unjudged++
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
	if r.unjudged > 0 {
		r.printf(", %d not judged because Nomad is missing", r.unjudged)
	}
	r.printf(".\n")
}
