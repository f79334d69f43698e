package cni

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"
)

const noName = `has no network name; add "name"`

// explain turns libcni's reason for refusing data into one that says what to do.
func explain(data []byte, err error) error {
	switch {
	case bytes.HasPrefix(data, []byte("\ufeff")):
		return errors.New("starts with a byte-order mark, which runtimes refuse; save it as UTF-8 without one")
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		return errors.New("is UTF-16 with a byte-order mark, which runtimes refuse; save it as UTF-8 without one")
	case len(bytes.TrimSpace(data)) == 0:
		return errors.New("is empty; fill it in or remove it")
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line, column := position(data, int(syntax.Offset))
		return fmt.Errorf("is not valid JSON at line %d, column %d: %w", line, column, syntax)
	}

	cause := strings.NewReplacer("error parsing configuration list: ", "", "error parsing configuration: ", "").Replace(err.Error())
	where := ""
	var index int
	if _, scanErr := fmt.Sscanf(cause, "failed to parse plugin config %d:", &index); scanErr == nil {
		where = fmt.Sprintf("plugin %d in the list: ", index+1)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return fmt.Errorf("%sholds a JSON %s, and must hold an object", where, mismatch.Value)
		}
		return fmt.Errorf("%s%.80q holds a JSON %.80s where %s belongs", where, mismatch.Field, mismatch.Value, jsonKind(mismatch.Type))
	}
	switch {
	case cause == "no name":
		return errors.New(noName)
	case cause == "no plugins in list":
		return errors.New(`has an empty "plugins" list; add a plugin`)
	case strings.HasSuffix(cause, "missing 'type'"):
		return fmt.Errorf(`%shas no "type"; set it to the name of a plugin binary`, where)
	}
	return fmt.Errorf("is not a valid CNI config: %.200s", cause)
}

// position locates the last of the first n bytes, counting from 1.
func position(data []byte, n int) (line, column int) {
	before := data[:max(0, min(n, len(data))-1)]
	start := bytes.LastIndexByte(before, '\n') + 1
	return bytes.Count(before, []byte("\n")) + 1, utf8.RuneCount(before[start:]) + 1
}

func jsonKind(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "an array"
	case reflect.Map, reflect.Struct:
		return "an object"
	default:
		return "a smaller number"
	}
}

func hasKey(data []byte, key string) bool {
	var object map[string]json.RawMessage
	return json.Unmarshal(data, &object) == nil && object[key] != nil
}

// explainSetting words an error from decoding a plugin's own settings.
func explainSetting(err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		kind := jsonKind(mismatch.Type)
		if !strings.HasPrefix(mismatch.Value, "number") {
			kind = strings.Replace(kind, "smaller ", "", 1)
		}
		return fmt.Errorf("%.80q holds a JSON %.80s where %s belongs", mismatch.Field, mismatch.Value, kind)
	}
	return fmt.Errorf("%.200s", err.Error())
}
