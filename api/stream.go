package api

import (
	"encoding/json"
	"io"
	"net/http"
)

// The limits on what an agent sends. The largest reply is a big fleet's nodes with their facts.
const (
	maxReply   = 256 << 20
	maxMessage = 64 << 20
)

// stream decodes any number of JSON messages, each of about maxMessage bytes at most.
type stream struct {
	body    *io.LimitedReader
	decoder *json.Decoder
}

func newStream(body io.Reader) stream {
	limited := &io.LimitedReader{R: body}
	return stream{limited, json.NewDecoder(limited)}
}

func next[T any](s stream, message *T) error {
	s.body.N = maxMessage
	err := s.decoder.Decode(message)
	if err != nil && s.body.N == 0 {
		return &http.MaxBytesError{Limit: maxMessage}
	}
	return err
}
