package api

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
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
