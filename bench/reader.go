package main

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"net/http"
	"time"
)

// reader makes blocking queries of /v1/node. It searches a reply and does not
// decode it, or a thousand readers would measure the benchmark and not the agent.
type reader struct {
	conn    net.Conn
	replies *bufio.Reader
	body    bytes.Buffer
	query   string // follows the index
}

func newReader(socket string) (*reader, error) {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return nil, err
	}
	return &reader{conn: conn, replies: bufio.NewReader(conn)}, nil
}

func (r *reader) request(path string) error {
	_, err := fmt.Fprintf(r.conn, "GET %s HTTP/1.1\r\nHost: whorl\r\n\r\n", path)
	return err
}

func (r *reader) block(index string) error {
	if err := r.conn.SetDeadline(time.Now().Add(waitTimeout)); err != nil {
		return err
	}
	return r.request("/v1/node?index=" + index + r.query)
}

// await follows [reader.block], and blocks again until a whole reply has the fact.
func (r *reader) await(want fact) error {
	text := fmt.Appendf(nil, "%q:%q", want.key, want.value)
	for {
		response, err := http.ReadResponse(r.replies, nil)
		if err != nil {
			return err
		}
		r.body.Reset()
		_, err = r.body.ReadFrom(response.Body)
		_ = response.Body.Close()
		switch {
		case err != nil:
			return err
		case response.StatusCode != http.StatusOK:
			return fmt.Errorf("%s: %s", response.Status, &r.body)
		case bytes.Contains(r.body.Bytes(), text):
			return nil
		}
		if err := r.request("/v1/node?index=" + response.Header.Get("X-Whorl-Index") + r.query); err != nil {
			return err
		}
	}
}
