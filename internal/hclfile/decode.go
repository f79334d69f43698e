package hclfile

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// A Decoder stores a value or reports what is wrong with it. It runs once for
// each time that its key is written, so later values win and blocks merge.
type Decoder func(Value)

// Fields are the settings of a block, by their names in lower case.
type Fields map[string]Decoder

// Names returns the names in order.
func (f Fields) Names() []string { return slices.Sorted(maps.Keys(f)) }

// Decode decodes a block in which an unknown setting is an error. It reports
// whether the block was free of errors.
func (v Value) Decode(fields Fields) bool {
	return v.Valid(func(v Value) {
		v.DecodeOr(fields, func(unknown Value) {
			unknown.Errorf("unknown setting %q; %s", unknown.Key, Suggest(unknown.Key, fields.Names()))
		})
	})
}

// Valid runs a decoder, and reports whether it found no error.
func (v Value) Valid(decode Decoder) bool {
	before := v.file.report.failures
	decode(v)
	return v.file.report.failures == before
}

// Try is [Value.Valid], but leaves the decoder's errors out of the report.
func (v Value) Try(decode Decoder) bool {
	report := v.file.report
	errs, failures := report.errs, report.failures
	valid := v.Valid(decode)
	report.errs, report.failures = errs, failures
	return valid
}

// DecodeOr decodes a block, and hands unknown settings to other. As in HCL 1,
// the case of a name does not matter.
func (v Value) DecodeOr(fields Fields, other Decoder) {
	v.each(func(entry Value) {
		if decode, known := fields[strings.ToLower(entry.Key)]; known {
			decode(entry)
		} else {
			other(entry)
		}
	})
}

// each visits the entries of a block, or of a list of blocks, which is how JSON
// repeats one. A null counts as not written.
func (v Value) each(visit Decoder) {
	if !v.isBlocks() {
		v.Errorf("%s must be a block; write %[1]s { ... }", v.Key)
		return
	}
	for _, child := range v.children {
		switch {
		case v.kind == list:
			child.each(visit)
		case child.kind != null:
			visit(child)
		}
	}
}

func (v Value) isBlocks() bool {
	return v.kind == block ||
		v.kind == list && !slices.ContainsFunc(v.children, func(child Value) bool { return child.kind != block })
}

// Labelled decodes blocks written name "label" { ... }. The label is the Key of
// the block that decode gets.
func Labelled(decode Decoder) Decoder {
	return LabelledOr(decode, func(v Value) {
		v.Errorf(`%s must be a block with a label; write %[1]s "NAME" { ... }`, v.Key)
	})
}

// LabelledOr is [Labelled], but hands a value with no label to other.
func LabelledOr(decode, other Decoder) Decoder {
	return func(v Value) {
		unlabelled := !v.isBlocks()
		if !unlabelled {
			v.each(func(entry Value) {
				if entry.isBlocks() {
					entry.labelOf = v.Key
					decode(entry)
				} else {
					unlabelled = true
				}
			})
		}
		if unlabelled {
			other(v)
		}
	}
}

// maxKey bounds a joined key, since a block's name is copied into every key in it.
const maxKey = 512

// Flattened hands decode each setting of a block whose keys are the user's own.
// The keys of nested blocks are joined by dots.
func Flattened(decode Decoder) Decoder {
	return func(v Value) { v.flatten("", decode) }
}

func (v Value) flatten(prefix string, decode Decoder) {
	v.each(func(entry Value) {
		entry.Key = prefix + entry.Key
		switch {
		case len(entry.Key) > maxKey:
			entry.Errorf("a key is longer than %d bytes; shorten it", maxKey)
		case entry.isBlocks() && len(entry.children) > 0:
			entry.flatten(entry.Key+".", decode)
		default:
			decode(entry)
		}
	})
}

// Text returns a string's content, or a number or boolean as it was written.
// For anything else it records an error and returns false.
func (v Value) Text() (string, bool) {
	switch {
	case v.kind != scalar:
		v.Errorf(`%s must be a single value; write %[1]s = "..."`, v.Key)
	case !utf8.ValidString(v.text) || strings.ContainsRune(v.text, 0):
		v.Errorf("%s holds an escape for a byte that is not text; remove it", v.Key)
	default:
		return v.text, true
	}
	return "", false
}

// Parsed decodes a single value with parse. Its errors follow the setting's
// name, so word them "must be ...; suggestion".
func Parsed[T any](into *T, parse func(string) (T, error)) Decoder {
	return func(v Value) {
		text, ok := v.Text()
		if !ok {
			return
		}
		if parsed, err := parse(text); err != nil {
			v.Errorf("%s %v", v.Key, err)
		} else {
			*into = parsed
		}
	}
}

// List decodes a list with parse, in place of an earlier one. A single value is
// a list of one. The result is not nil, even if it is empty.
func List[T any](into *[]T, parse func(string) (T, error)) Decoder {
	return func(v Value) {
		elements := v.elements()
		*into = make([]T, len(elements))
		for i, element := range elements {
			if element.kind != scalar {
				element.Errorf(`%s must be a list of strings; write %[1]s = ["a", "b"]`, v.Key)
				continue
			}
			Parsed(&(*into)[i], parse)(element)
		}
	}
}

func (v Value) elements() []Value {
	if v.kind == list {
		return v.children
	}
	return []Value{v}
}

// String decodes any single value as text.
func String(into *string) Decoder { return Parsed(into, verbatim) }

// Strings decodes a [List] of text.
func Strings(into *[]string) Decoder { return List(into, verbatim) }

func verbatim(text string) (string, error) { return text, nil }

// Bool decodes true, false, 1 or 0.
func Bool(into *bool) Decoder {
	return Parsed(into, func(text string) (bool, error) {
		value, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(text)))
		if err != nil {
			return false, fmt.Errorf("cannot be %q; write true or false", text)
		}
		return value, nil
	})
}

// Int decodes a whole number that is not negative.
func Int(into *int) Decoder {
	return Parsed(into, func(text string) (int, error) {
		trimmed := strings.TrimSpace(text)
		// Base 0, because HCL 1 reads 0x10 and 020 as sixteen.
		if n, err := strconv.ParseInt(trimmed, 0, 32); err == nil && n >= 0 {
			return int(n), nil
		}
		// Programs that write JSON may spell a whole number 1000.0 or 1e3.
		if f, err := strconv.ParseFloat(trimmed, 64); err == nil && f >= 0 && f <= math.MaxInt32 && f == math.Trunc(f) {
			return int(f), nil
		}
		return 0, fmt.Errorf("cannot be %q; write a whole number from 0 to %d, with no unit", text, math.MaxInt32)
	})
}

// Duration decodes a duration that is not negative.
func Duration(into *time.Duration) Decoder { return Parsed(into, parseDuration) }

// PositiveDuration decodes a duration that is more than zero.
func PositiveDuration(into *time.Duration) Decoder {
	return Parsed(into, func(text string) (time.Duration, error) {
		duration, err := parseDuration(text)
		if err == nil && duration == 0 {
			err = errors.New(`cannot be zero; write a duration such as "30s", or leave it out for the default`)
		}
		return duration, err
	})
}

func parseDuration(text string) (time.Duration, error) {
	duration, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || duration < 0 {
		return 0, fmt.Errorf(`cannot be %q; write a duration with its unit, such as "30s", "5m" or "24h"`, text)
	}
	return duration, nil
}

// OneOf decodes one of the choices, whatever its case.
func OneOf(into *string, choices ...string) Decoder {
	return Parsed(into, func(text string) (string, error) { return Choose(text, choices...) })
}

// Choose is the parser of [OneOf].
func Choose(text string, choices ...string) (string, error) {
	if choice := strings.ToLower(strings.TrimSpace(text)); slices.Contains(choices, choice) {
		return choice, nil
	}
	return "", fmt.Errorf("cannot be %q; %s", text, Suggest(text, choices))
}

// Command decodes a program and its arguments.
func Command(into *[]string) Decoder {
	return func(v Value) {
		Strings(into)(v)
		switch argv := *into; {
		case len(argv) == 0 || argv[0] == "":
			v.Errorf(`%s names no program; write %[1]s = ["/path/to/program", "argument"]`, v.Key)
		case v.kind != list && strings.ContainsAny(argv[0], " \t\n"):
			v.Errorf(`%s is not run by a shell; write %[1]s = ["/path/to/program", "argument"]`, v.Key)
		}
	}
}
