// Package hclfile reads HCL and JSON files as tolerantly as Nomad does, into one
// tree that a few typed decoders walk.
//
// Three things always hold:
//   - Spellings that mean the same decode the same: a block, an assigned object,
//     a label and a JSON array of objects; a quoted and a bare number.
//   - Every problem has a file and a line, and decoding goes on after it.
//   - A syntax error never quotes the file, so a value that no decoder asks for
//     appears in no message.
package hclfile

import (
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/go-multierror"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/printable"
)

// maxProblems is how many errors, and how many warnings, a report keeps.
const maxProblems = 1000

// Report collects the problems of the files read through it. The zero value is
// ready to use.
type Report struct {
	errs     []error
	warnings []string
	failures int // counts the errors that were not kept too
}

// Parse returns the top level of a file's content. Content that cannot be parsed is one
// error in the report, and decodes as if it were empty.
func (r *Report) Parse(path string, data []byte) Value {
	top := Value{file: &file{path, r}, line: 1, kind: block}
	text := files.Text(data)
	if err := files.CheckUTF8(text); err != nil {
		r.Fail(fmt.Errorf("%s: %w", path, err))
	} else if children, err := parse(top.file, text); err != nil {
		r.Fail(fmt.Errorf("%s:%w", path, err))
	} else {
		top.children = children
	}
	return top
}

// Fail records an error that belongs to no line.
func (r *Report) Fail(err error) {
	switch r.failures++; {
	case r.failures <= maxProblems:
		r.errs = append(r.errs, err)
	case r.failures == maxProblems+1:
		r.errs = append(r.errs, fmt.Errorf("there are more than %d errors; fix these to see the rest", maxProblems))
	}
}

// Warn records a warning that belongs to no line.
func (r *Report) Warn(message string) {
	switch {
	case len(r.warnings) < maxProblems:
		r.warnings = append(r.warnings, printable.Line(message))
	case len(r.warnings) == maxProblems:
		r.warnings = append(r.warnings, fmt.Sprintf("there are more than %d warnings; fix these to see the rest", maxProblems))
	}
}

// Warnings returns the warnings in the order they were found.
func (r *Report) Warnings() []string { return r.warnings }

// Err returns nil, or a [multierror.Error] that prints one error a line.
func (r *Report) Err() error {
	if len(r.errs) == 0 {
		return nil
	}
	return &multierror.Error{Errors: r.errs, ErrorFormat: func(errs []error) string {
		lines := make([]string, len(errs))
		for i, err := range errs {
			lines[i] = printable.Line(err.Error())
		}
		return strings.Join(lines, "\n")
	}}
}

type file struct {
	path   string
	report *Report
}

type kind uint8

const (
	null kind = iota
	scalar
	list
	block
	expression
	template
)

// Value is a setting or a block. A label is a level of its own: a "b" {} is
// a { b {} }. Keep a Value to report a problem at its line later.
type Value struct {
	// Key is the name that the value was given, as written.
	Key string

	labelOf  string // the block's name, if Key is its label
	file     *file
	line     int
	column   int // of an expression or a template
	kind     kind
	text     string
	children []Value
}

// Exists is false for the zero Value, which stands for a setting never seen.
func (v Value) Exists() bool { return v.file != nil }

// SameFile reports whether two values were written in one file.
func (v Value) SameFile(other Value) bool { return v.file == other.file }

// WarnIfRepeated warns of a labelled block that its file holds twice. Blocks merge so that
// a later file can change a setting, but two in one file are usually meant as two things.
// Previous is the last block with the same label, if there was one.
func (v Value) WarnIfRepeated(previous Value) {
	if v.SameFile(previous) || v.kind == list && len(v.children) > 1 {
		v.Warnf("a second %s %q in this file is merged into the first, and replaces the settings that both have; write them as one block", v.labelOf, v.Key)
	}
}

// InBlock returns a block whose one entry is v.
func (v Value) InBlock() Value {
	return Value{Key: v.Key, file: v.file, line: v.line, kind: block, children: []Value{v}}
}

// Errorf records an error at the value's line. Word it "cause; suggestion".
func (v Value) Errorf(format string, args ...any) {
	v.file.report.Fail(errors.New(v.locate(format, args...)))
}

// Warnf records a warning at the value's line.
func (v Value) Warnf(format string, args ...any) {
	v.file.report.Warn(v.locate(format, args...))
}

func (v Value) locate(format string, args ...any) string {
	return fmt.Sprintf("%s:%d: %s", v.file.path, v.line, fmt.Sprintf(format, args...))
}
