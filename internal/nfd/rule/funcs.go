package rule

import (
	"crypto/sha512"
	"fmt"
	"maps"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"text/template"

	sprig "github.com/go-task/slim-sprig/v3"
	"github.com/huandu/xstrings"
)

// isBuiltin is true for the functions of text/template that build no value.
func isBuiltin(name string) bool {
	return slices.Contains([]string{"and", "or", "not", "eq", "ne", "lt", "le", "gt", "ge", "len", "index", "call"}, name)
}

// templateFuncs returns every other function that a template may call. One whose
// cost can be far above the size of its arguments needs a case in payForCall.
func templateFuncs() template.FuncMap {
	funcs := sprig.TxtFuncMap()
	for _, name := range []string{"env", "expandenv", "getHostByName"} {
		delete(funcs, name)
	}
	for _, name := range []string{"int", "int64", "add", "add1", "sub", "mul", "div", "mod", "max", "min", "biggest"} {
		funcs[name] = withSprigIntegers(funcs[name])
	}
	toFloat := funcs["float64"].(func(any) float64)
	add := decimalFunc(toFloat, (*big.Rat).Add)
	maps.Copy(funcs, template.FuncMap{
		// These are text/template's own, named here so that they are metered.
		"print": fmt.Sprint, "printf": fmt.Sprintf, "println": fmt.Sprintln,
		"html": template.HTMLEscaper, "js": template.JSEscaper, "urlquery": template.URLQueryEscaper,

		// Sprig's order is random, which would change a label at each run.
		"keys": sortedKeys, "values": valuesByKey,

		// slim-sprig lacks these.
		"semver": parseVersion, "semverCompare": semverCompare,
		"snakecase": xstrings.ToSnakeCase, "kebabcase": xstrings.ToKebabCase, "camelcase": xstrings.ToPascalCase,
		"nospace":   func(text string) string { return strings.Join(strings.Fields(text), "") },
		"sha512sum": func(text string) string { return fmt.Sprintf("%x", sha512.Sum512([]byte(text))) },
		"addf":      func(values ...any) float64 { return add(0, values...) },
		"add1f":     func(value any) float64 { return add(value, 1) },
		"subf":      decimalFunc(toFloat, (*big.Rat).Sub),
		"mulf":      decimalFunc(toFloat, (*big.Rat).Mul),
		"divf":      decimalFunc(toFloat, divide),
	})
	return funcs
}

// withSprigIntegers has f read text as Sprig does, where 0x10de is hexadecimal, 010 is 8
// and 2.0 is 2. slim-sprig reads plain decimals only.
func withSprigIntegers(f any) any {
	function := reflect.ValueOf(f)
	return reflect.MakeFunc(function.Type(), func(args []reflect.Value) []reflect.Value {
		var flat []reflect.Value
		for i, arg := range args {
			values := []any{arg.Interface()}
			if function.Type().IsVariadic() && i == len(args)-1 {
				values = arg.Interface().([]any)
			}
			for _, value := range values {
				if text, ok := value.(string); ok {
					value = sprigInteger(text)
				}
				flat = append(flat, reflect.ValueOf(&value).Elem())
			}
		}
		return function.Call(flat)
	}).Interface()
}

func sprigInteger(text string) int64 {
	if whole, zeros, _ := strings.Cut(text, "."); zeros != "" && strings.Trim(zeros, "0") == "" {
		text = whole
	}
	n, err := strconv.ParseInt(text, 0, 64)
	if err != nil {
		return 0
	}
	return n
}

// decimalFunc computes in decimal, as Sprig does, so that 0.1 and 0.2 make 0.3.
func decimalFunc(toFloat func(any) float64, op func(z, x, y *big.Rat) *big.Rat) func(any, ...any) float64 {
	exact := func(value any) *big.Rat {
		r, ok := new(big.Rat).SetString(strconv.FormatFloat(toFloat(value), 'g', -1, 64))
		if !ok {
			panic(fmt.Errorf("%v is not a finite number", toFloat(value)))
		}
		return r
	}
	return func(first any, rest ...any) float64 {
		total := exact(first)
		for _, value := range rest {
			op(total, total, exact(value))
		}
		f, _ := total.Float64()
		return f
	}
}

// divide keeps 16 decimal places, as Sprig does.
func divide(z, x, y *big.Rat) *big.Rat {
	z.SetString(z.Quo(x, y).FloatString(16))
	return z
}

func sortedKeys(dicts ...map[string]any) []string {
	keys := []string{}
	for _, dict := range dicts {
		keys = append(keys, slices.Sorted(maps.Keys(dict))...)
	}
	return keys
}

func valuesByKey(dict map[string]any) []any {
	values := []any{}
	for _, key := range sortedKeys(dict) {
		values = append(values, dict[key])
	}
	return values
}
