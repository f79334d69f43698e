package api

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
)

func TestNodesDecodeAsWithEncodingJSON(t *testing.T) {
	const whole = `[{"name":"a\"","allow_rollouts":true,"facts":{"k\u003c":"é\n\ud800","":"` + "\xff" + `"},"stale":["gpu"],"new":{"facts":1}},
		{"facts":null,"error":"bad"}, { "facts" : { } , "gone":true,"last_seen":"2026-01-02T03:04:05Z"},{},null]`
	texts := []string{whole, "null", "[}", "[{}][{}]", "[{},]", `["a"]`, "{}", "<html>", `[{"facts":{"a":1}}]`, `[{"facts":[]}]`, `[{"name":1}]`}
	for end := range len(whole) {
		texts = append(texts, whole[:end])
	}
	for _, text := range texts {
		var got, want []FleetNode
		wantErr := json.Unmarshal([]byte(text), &want)
		err := decodeNodes(iotest.OneByteReader(strings.NewReader(text)), func(node FleetNode) bool {
			got = append(got, node)
			return true
		})
		if (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %v, %v; want %v, %v", text, got, err, want, wantErr)
		}
	}
}

func TestAListGoesOnAfterTheAgentHangsUp(t *testing.T) {
	const a, b, c = `{"name":"a"}`, `{"name":"b"}`, `{"name":"c"}`
	padded := func(name string, size int) string {
		return fmt.Sprintf(`{"name":%q,"error":%q}`, name, strings.Repeat("x", size))
	}
	for name, test := range map[string]struct {
		replies      map[string]string // by "after"; the agent hangs up on one that is not whole
		names, error string
	}{
		"twice":             {map[string]string{"": "[" + a + `,{"na`, "a": "[" + b, "b": "[" + c + "]"}, "abc", ""},
		"the first release": {map[string]string{"": "[" + a, "a": "[" + a + "," + b + "]"}, "ab", ""},
		"a lasting cause":   {map[string]string{"": "[" + a}, "a", "etcd is away"},
		"no progress":       {map[string]string{"": "[" + a, "a": "[" + a}, "a", "unexpected EOF"},
		"a long list":       {map[string]string{"": "[" + padded("a", 700<<10) + "," + padded("b", 700<<10) + "," + padded("c", 700<<10) + "]"}, "abc", ""},
		"a long node":       {map[string]string{"": "[" + a + "," + padded("b", 3<<20) + "]"}, "a", "larger than the limit"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			reply, known := test.replies[r.URL.Query().Get("after")]
			if !known {
				http.Error(w, `{"error":"etcd is away"}`, http.StatusBadGateway)
				return
			}
			if _, _ = io.WriteString(w, reply); !strings.HasSuffix(reply, "]") {
				_ = http.NewResponseController(w).Flush()
				panic(http.ErrAbortHandler)
			}
		}))
		agent := &Client{base: server.URL, http: server.Client(), maxReply: 1 << 20}
		var names, failure string
		for node, err := range agent.EachFleetNode(t.Context(), false) {
			if names += node.Name; err != nil {
				failure += err.Error()
			}
		}
		if names != test.names || (failure == "") != (test.error == "") || !strings.Contains(failure, test.error) {
			t.Errorf("%s: got %q and the error %q", name, names, failure)
		}
		for range agent.EachFleetNode(t.Context(), false) {
			break // it panics if it yields again
		}
		server.Close()
	}
}
