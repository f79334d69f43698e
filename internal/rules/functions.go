package rules

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
)

const (
	// maxPattern bounds a regular expression, which may come from a fact.
	maxPattern = 1 << 10
	// maxProduct bounds the functions whose work is one argument's size times another's.
	maxProduct = 1 << 24
)

// library holds the functions that need all their arguments.
var library = sync.OnceValue(func() map[string]function.Function {
	test := func(f func(a, b string) bool) function.Function {
		return predicate(func(a, b string) (bool, error) { return f(a, b), nil })
	}
	return map[string]function.Function{
		"has": test(has), "matches": bounded(predicate(matches)), "version": predicate(versionMeets),
		"alltrue": fold(false), "anytrue": fold(true), "length": length(), "sum": sum(),
		"startswith": test(strings.HasPrefix), "endswith": test(strings.HasSuffix), "strcontains": test(strings.Contains),
		"tonumber": stdlib.MakeToFunc(cty.Number), "tostring": stdlib.MakeToFunc(cty.String), "tobool": stdlib.MakeToFunc(cty.Bool),

		"lower": stdlib.LowerFunc, "upper": stdlib.UpperFunc, "strlen": stdlib.StrlenFunc, "substr": stdlib.SubstrFunc,
		"trim": bounded(stdlib.TrimFunc), "trimspace": stdlib.TrimSpaceFunc, "trimprefix": stdlib.TrimPrefixFunc, "trimsuffix": stdlib.TrimSuffixFunc,
		"split": stdlib.SplitFunc, "join": bounded(stdlib.JoinFunc), "replace": bounded(stdlib.ReplaceFunc),
		"regex": bounded(stdlib.RegexFunc), "format": format(),

		"abs": stdlib.AbsoluteFunc, "ceil": stdlib.CeilFunc, "floor": stdlib.FloorFunc, "min": stdlib.MinFunc, "max": stdlib.MaxFunc,
		"pow": stdlib.PowFunc, "log": stdlib.LogFunc, "parseint": stdlib.ParseIntFunc,

		"contains": stdlib.ContainsFunc, "keys": stdlib.KeysFunc, "values": stdlib.ValuesFunc, "lookup": stdlib.LookupFunc,
		"concat": stdlib.ConcatFunc, "distinct": distinct(), "sort": stdlib.SortFunc,
	}
})

// isSpecial is for the functions that [evaluation.special] has.
func isSpecial(name string) bool { return name == "exists" || name == "coalesce" || name == "facts" }

func functionNames() []string {
	return slices.Sorted(slices.Values(slices.AppendSeq([]string{"exists", "coalesce", "facts"}, maps.Keys(library()))))
}

// arity returns how many arguments a function takes. The most is -1 for any number.
func arity(name string) (least, most int, known bool) {
	f, known := library()[name]
	switch {
	case name == "coalesce":
		return 2, -1, true
	case isSpecial(name):
		return 1, 1, true
	case !known:
		return 0, 0, false
	case f.VarParam() != nil:
		return len(f.Params()), -1, true
	}
	return len(f.Params()), len(f.Params()), true
}

func define(params []cty.Type, result cty.Type, impl func(args []cty.Value) (cty.Value, error)) function.Function {
	spec := &function.Spec{Type: function.StaticReturnType(result), Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) { return impl(args) }}
	for i, t := range params {
		spec.Params = append(spec.Params, function.Parameter{Name: fmt.Sprint("argument ", i+1), Type: t})
	}
	return function.New(spec)
}

func predicate(f func(a, b string) (bool, error)) function.Function {
	return define([]cty.Type{cty.String, cty.String}, cty.Bool, func(args []cty.Value) (cty.Value, error) {
		truth, err := f(args[0].AsString(), args[1].AsString())
		return cty.BoolVal(truth), err
	})
}

// guarded has check look at a function's arguments before the function does.
func guarded(f function.Function, check func(args []cty.Value) error) function.Function {
	return function.New(&function.Spec{
		Params: f.Params(), VarParam: f.VarParam(), Type: function.StaticReturnType(cty.DynamicPseudoType),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			if err := check(args); err != nil {
				return cty.NilVal, err
			}
			return f.Call(args)
		},
	})
}

func bounded(f function.Function) function.Function {
	return guarded(f, func(args []cty.Value) error {
		if last := args[len(args)-1]; 256*size(args[0], maxSteps)*size(last, maxSteps) > maxProduct {
			return errors.New("its arguments are too long; shorten one")
		}
		return nil
	})
}

// format refuses what could make a huge text of a short one.
func format() function.Function {
	wide, huge := regexp.MustCompile(`%[^a-zA-Z%]*(\d{4}|\[)`), regexp.MustCompile(`^[-+]?[\d.]+[eEpP][-+]?\d{4,}$`)
	return guarded(stdlib.FormatFunc, func(args []cty.Value) error {
		if wide.MatchString(args[0].AsString()) || slices.ContainsFunc(args, func(v cty.Value) bool { return huge.MatchString(textOrEmpty(v)) }) {
			return errors.New("it takes no width or exponent past 999, and no [index]; remove it")
		}
		return nil
	})
}

// has reports whether a list with commas has an item.
func has(list, item string) bool {
	return list != "" && slices.ContainsFunc(strings.Split(list, ","), func(each string) bool { return strings.TrimSpace(each) == item })
}

func matches(text, pattern string) (bool, error) {
	if len(pattern) > maxPattern {
		return false, fmt.Errorf("the regular expression is longer than %d bytes; shorten it", maxPattern)
	}
	found, err := regexp.MatchString(pattern, text)
	if err != nil {
		return false, fmt.Errorf("%w; the syntax is Go's", err)
	}
	return found, nil
}

// elements returns those of a list, or the values of a map.
func elements(v cty.Value) ([]cty.Value, error) {
	if isText(v) {
		return nil, errors.New(`it needs a list or a map, such as facts("gpu.*.usable")`)
	}
	return v.AsValueSlice(), nil
}

// fold returns anytrue if one true element decides it, and otherwise alltrue.
func fold(decisive bool) function.Function {
	return define([]cty.Type{cty.DynamicPseudoType}, cty.Bool, func(args []cty.Value) (cty.Value, error) {
		items, failure := elements(args[0])
		for _, item := range items {
			if truth, err := toBool(item); err != nil {
				failure = fmt.Errorf("an element %w", err)
			} else if truth == decisive {
				return cty.BoolVal(decisive), nil
			}
		}
		return cty.BoolVal(!decisive), failure
	})
}

func length() function.Function {
	return define([]cty.Type{cty.DynamicPseudoType}, cty.Number, func(args []cty.Value) (cty.Value, error) {
		if isText(args[0]) {
			return stdlib.Strlen(args[0])
		}
		return cty.NumberIntVal(int64(args[0].LengthInt())), nil
	})
}

func sum() function.Function {
	return define([]cty.Type{cty.DynamicPseudoType}, cty.Number, func(args []cty.Value) (cty.Value, error) {
		total := cty.Zero
		items, err := elements(args[0])
		for _, item := range items {
			number, err := toNumber(item)
			if err != nil {
				return total, fmt.Errorf("an element %w", err)
			}
			total = total.Add(number)
		}
		return total, err
	})
}

// distinct is not cty's, which compares every pair and takes no map.
func distinct() function.Function {
	return define([]cty.Type{cty.DynamicPseudoType}, cty.DynamicPseudoType, func(args []cty.Value) (cty.Value, error) {
		seen := map[string]bool{}
		items, err := elements(args[0])
		return cty.TupleVal(slices.DeleteFunc(items, func(item cty.Value) bool {
			repeated := seen[item.GoString()]
			seen[item.GoString()] = true
			return repeated
		})), err
	})
}
