package api

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestOnlyAWholeArrayIsDecoded(t *testing.T) {
	for text, want := range map[string]string{
		"[1,2]\n": "[1 2]", "[]": "[]", "null": "[]",
		"": "error", "[": "error", "[1": "error", "[1,": "error", "[1}": "error", "[1][2]": "error", `["a"]`: "error", "{}": "error", "<html>": "error",
	} {
		elements, err := decodeArray[int](json.NewDecoder(strings.NewReader(text)))
		got := fmt.Sprint(elements)
		if err != nil {
			got = "error"
		}
		if got != want {
			t.Errorf("%q gave %v, %v; want %s", text, elements, err, want)
		}
	}
}
