package hclfile

import (
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-viper/mapstructure/v2"
)

// Into returns the decoder of a block into [Fields], a pointer to a map, or a pointer to
// a struct whose fields have the tag `hcl:"name"` or `hcl:"name,required"`. Once all
// blocks are decoded, missing names a required setting that none of them had.
func Into(into any) (decode Decoder, missing func() error, err error) {
	unset := map[string]bool{}
	missing = func() error {
		if len(unset) == 0 {
			return nil
		}
		return fmt.Errorf("%s is not set; set it", strings.Join(slices.Sorted(maps.Keys(unset)), ", "))
	}
	if fields, ok := into.(Fields); ok {
		return func(v Value) { v.Decode(fields) }, missing, nil
	}
	target := reflect.Indirect(reflect.ValueOf(into))
	if !target.CanSet() || target.Kind() != reflect.Struct && target.Kind() != reflect.Map {
		return nil, nil, fmt.Errorf("cannot decode settings into %T; pass a pointer to a struct or a map", into)
	}
	decode, err = fieldDecoder(target, "", unset)
	return decode, missing, err
}

func structFields(target reflect.Value, path string, unset map[string]bool) (Fields, error) {
	fields := Fields{}
	for field, value := range target.Fields() {
		name, option, _ := strings.Cut(strings.ToLower(field.Tag.Get("hcl")), ",")
		if name == "" {
			continue
		}
		if !field.IsExported() {
			return nil, fmt.Errorf("cannot decode the setting %q into the field %s; export it", name, field.Name)
		}
		decode, err := fieldDecoder(value, path+name, unset)
		if err != nil {
			return nil, err
		}
		if option == "required" {
			unset[path+name] = true
		}
		fields[name] = func(v Value) {
			delete(unset, path+name)
			decode(v)
		}
	}
	return fields, nil
}

func fieldDecoder(field reflect.Value, name string, unset map[string]bool) (Decoder, error) {
	switch kind := field.Kind(); {
	case isSingle(field.Type()):
		return single(field), nil
	case kind == reflect.Slice && isSingle(field.Type().Elem()):
		return func(v Value) {
			elements := v.elements()
			field.Set(reflect.MakeSlice(field.Type(), len(elements), len(elements)))
			for i, element := range elements {
				single(field.Index(i))(element)
			}
		}, nil
	case kind == reflect.Map && field.Type().Key() == reflect.TypeFor[string]() && isSingle(field.Type().Elem()):
		return Flattened(func(entry Value) {
			if field.IsNil() {
				field.Set(reflect.MakeMap(field.Type()))
			}
			value := reflect.New(field.Type().Elem()).Elem()
			single(value)(entry)
			field.SetMapIndex(reflect.ValueOf(entry.Key), value)
		}), nil
	case kind == reflect.Struct:
		fields, err := structFields(field, strings.TrimPrefix(name+".", "."), unset)
		return func(v Value) { v.Decode(fields) }, err
	}
	return nil, fmt.Errorf("cannot decode the setting %q into the type %s; use text, a number, a bool, a list or map of those, or a struct", name, field.Type())
}

// isSingle reports whether a type is written as one value.
func isSingle(t reflect.Type) bool {
	value := reflect.Zero(t)
	return value.CanInt() || value.CanUint() || value.CanFloat() || t.Kind() == reflect.String || t.Kind() == reflect.Bool ||
		reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func single(field reflect.Value) Decoder {
	switch into := field.Addr().Interface().(type) {
	case *time.Duration:
		return Duration(into)
	case *bool:
		return Bool(into)
	case encoding.TextUnmarshaler:
		return checked(func(text string) error { return into.UnmarshalText([]byte(text)) })
	default:
		return checked(func(text string) error {
			// mapstructure would read an empty text as zero.
			if text == "" && field.Kind() != reflect.String || mapstructure.WeakDecode(text, into) != nil {
				return fmt.Errorf("write a value of the type %s, with no unit", field.Kind())
			}
			return nil
		})
	}
}

func checked(set func(string) error) Decoder {
	return func(v Value) {
		if text, ok := v.Text(); ok {
			if err := set(text); err != nil {
				v.Errorf("%s cannot be %q; %v", v.Key, text, err)
			}
		}
	}
}
