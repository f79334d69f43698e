package rule

import (
	"errors"
	"math"
	"reflect"
	"strings"
)

// metered returns f, paying for its arguments and its work before each call and for its result
// after it. Not every function can return an error, but text/template makes one of a panic.
func (e *execution) metered(name string, f any) any {
	function := reflect.ValueOf(f)
	must := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	call := function.Call
	if function.Type().IsVariadic() {
		call = function.CallSlice
	}
	// mustUniq costs what uniq does.
	name = strings.TrimPrefix(strings.ToLower(name), "must")
	return reflect.MakeFunc(function.Type(), func(args []reflect.Value) []reflect.Value {
		size, err := e.measure(args...)
		must(err)
		must(e.payForCall(name, args, size))
		results := call(args)
		_, err = e.measure(results[0])
		must(err)
		return results
	}).Interface()
}

// measure pays for values by their size, counting a part again wherever it is shared.
func (b *budget) measure(values ...reflect.Value) (int, error) {
	size := 0
	for _, v := range values {
		if !addSize(&size, v, 0) {
			return 0, errValueSize
		}
	}
	return size, b.spend(size)
}

// addSize is false past a limit. That on depth also stops at a dict that holds itself.
func addSize(size *int, v reflect.Value, depth int) bool {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	*size += stepWork
	ok := depth <= maxValueDepth
	switch v.Kind() {
	case reflect.String:
		*size += v.Len()
		ok = ok && v.Len() <= maxStringSize
	case reflect.Slice:
		for i := 0; ok && i < v.Len(); i++ {
			ok = addSize(size, v.Index(i), depth+1)
		}
	case reflect.Map:
		for entry := v.MapRange(); ok && entry.Next(); {
			ok = addSize(size, entry.Key(), depth+1) && addSize(size, entry.Value(), depth+1)
		}
	case reflect.Struct: // a time or a version
		*size += maxVersionSize
	}
	return ok && *size <= maxValueSize
}

// payForCall covers each function whose time or memory can be far above the size of its arguments.
func (b *budget) payForCall(name string, args []reflect.Value, size int) error {
	text := func(i int) string { return args[i].String() }
	number := func(i int) int { return int(args[i].Int()) }
	work, result := 0, 0
	switch name {
	case "repeat":
		result = product(number(0), len(text(1)))
	case "indent", "nindent":
		result = product(number(0), 1+strings.Count(text(1), "\n"))
	case "replace":
		result = product(strings.Count(text(2), text(0)), len(text(1)))
	case "join":
		result = product(len(text(0)), length(args[1]))
	case "printf":
		result = printfSize(text(0), args[1], size-len(text(0)))
	case "until":
		result = sequenceSize(0, number(0), 1)
	case "untilstep":
		result = sequenceSize(number(0), number(1), number(2))
	case "seq":
		switch n := args[0].Interface().([]int); len(n) {
		case 1:
			result = sequenceSize(1, n[0], 1)
		case 2:
			result = sequenceSize(n[0], n[1], 1)
		case 3:
			result = sequenceSize(n[0], n[2], n[1])
		}
		work = 8 * result
	case "split", "splitn", "splitlist":
		result = product(strings.Count(text(len(args)-1), text(0)), 2*stepWork)
	case "fromjson", "toprettyjson", "semvercompare", "snakecase", "kebabcase", "camelcase":
		work = 32 * size
	case "uniq":
		work = product(length(args[0]), size) / 4
	case "without":
		work = product(length(args[1]), size)
	case "trimall":
		work = product(len(text(0)), len(text(1))) / 4
	case "addf", "add1f", "subf", "mulf", "divf":
		work = product(size, size) // exact fractions grow with each operand
	case "dateinzone", "date_in_zone", "htmldateinzone":
		work = 64 << 10 // it reads the zone's file
	case "regexmatch", "regexfind", "regexfindall", "regexsplit", "regexreplaceall", "regexreplaceallliteral":
		steps, err := payForRegexp(b, text(0))
		if err != nil && name == "regexmatch" && !errors.Is(err, errRegexpSize) {
			return nil // regexMatch is false for a bad pattern
		} else if err != nil {
			return err
		}
		n := len(text(1)) + 1
		work = product(steps, n) / regexpStepsPerUnit
		if name != "regexmatch" && name != "regexfind" {
			work = product(work, 1+n/2) // each match may read the rest of the text
		}
		if strings.HasPrefix(name, "regexreplace") {
			result = product(n, len(text(2)))
		}
	}
	if result > maxValueSize {
		return errValueSize
	}
	return b.spend(work + result)
}

func length(list reflect.Value) int {
	if list.Kind() == reflect.Interface {
		list = list.Elem()
	}
	if list.Kind() != reflect.Slice {
		return 1
	}
	return list.Len()
}

func sequenceSize(start, stop, step int) int {
	from, to, by := float64(start), float64(stop), math.Abs(float64(step))
	if max(math.Abs(from), math.Abs(to), by) > 1<<52 { // Sprig's counter could overflow and never stop
		return math.MaxInt
	}
	return product(int(math.Abs(to-from)/max(by, 1))+1, stepWork)
}

// printfSize bounds the output. A width pads every element of a list, and a verb
// with an index, such as %[1]s, can print an argument again.
func printfSize(format string, args reflect.Value, argsSize int) int {
	largest, elements := 0, 1
	for i := range args.Len() {
		switch arg := args.Index(i).Elem(); {
		case arg.CanInt():
			largest = max(largest, int(min(math.Abs(float64(arg.Int())), maxValueSize)))
		case arg.CanUint():
			largest = max(largest, int(min(arg.Uint(), maxValueSize)))
		case arg.Kind() == reflect.Slice || arg.Kind() == reflect.Map || arg.Kind() == reflect.Struct:
			elements = argsSize / stepWork
		}
	}
	padding, width, inVerb := 0, 0, false
	for _, c := range format {
		if inVerb && '0' <= c && c <= '9' {
			width = min(10*width+int(c-'0'), maxValueSize+1)
			continue
		}
		padding, width = padding+width, 0
		if inVerb && c == '*' {
			padding += largest
		}
		// Taking %% for the start of a verb errs on the safe side.
		inVerb = c == '%' || inVerb && strings.ContainsRune("+-# .*[]", c)
	}
	return product(padding+width, elements) + product(strings.Count(format, "["), argsSize)
}
