package api

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestAStreamsLimitIsForEachMessage(t *testing.T) {
	const left = 2
	messages := newStream(strings.NewReader(`"a" "bcdef"`))
	messages.body.N = left // as if earlier messages had used the rest
	for _, want := range []string{"a", "bcdef"} {
		var got string
		if err := next(messages, &got); err != nil || got != want {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	}
	if err := next(messages, new(string)); !errors.Is(err, io.EOF) {
		t.Errorf("the end gave %v", err)
	}

	err := next(newStream(strings.NewReader(`"`+strings.Repeat("x", maxMessage)+`"`)), new(string))
	if _, refused := errors.AsType[*http.MaxBytesError](err); !refused {
		t.Errorf("an oversized message gave %v", err)
	}
}

func TestAReplyOverTheLimitIsRefused(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"name": "`+strings.Repeat("x", 1<<20)+`"}`)
	}))
	defer server.Close()
	c, err := New(Config{Address: server.URL})
	testenv.Must(t, err)
	defer c.Close()
	_, err = c.Node(t.Context())
	testenv.Must(t, err)

	c.maxReply = 1 << 20 // the race detector would multiply the real one
	if _, err = c.Node(t.Context()); err == nil || errors.Is(err, ErrUnreachable) || !strings.Contains(err.Error(), "larger than the limit of 1 MiB") {
		t.Errorf("error = %v", err)
	}
}
