package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// getArray is [call] for a long array. It decodes each element as it comes, while the agent encodes the next.
func getArray[T any](ctx context.Context, c *Client, path string) ([]T, error) {
	response, err := c.send(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body := &failureReader{reader: http.MaxBytesReader(nil, response.Body, c.maxReply)}
	elements, err := decodeArray[T](json.NewDecoder(body))
	if body.failure != nil {
		return nil, c.unreachable(ctx, body.failure)
	}
	if err != nil {
		return nil, fmt.Errorf("%s does not answer like a whorl agent: %w", c.config.Address, err)
	}
	return elements, nil
}

func decodeArray[T any](decoder *json.Decoder) (elements []T, err error) {
	first, err := decoder.Token()
	if err != nil || first == nil { // null is an empty array
		return nil, err
	}
	if first != json.Delim('[') {
		return nil, errors.New("the reply is not an array")
	}
	for decoder.More() {
		var element T
		if err := decoder.Decode(&element); err != nil {
			return nil, err
		}
		elements = append(elements, element)
	}
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("the reply goes on after its array")
	}
	return elements, nil
}

// failureReader keeps a read's error, which a decoder does not tell from one of syntax.
type failureReader struct {
	reader  io.Reader
	failure error
}

func (r *failureReader) Read(p []byte) (int, error) {
	n, err := r.reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.failure = err
	}
	return n, err
}
