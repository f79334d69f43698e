package e2e

import (
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// relay passes connections on to a server, until a test cuts it.
type relay struct {
	address string // the server's URL, with the relay in its place
	server  string

	mu    sync.Mutex
	isCut bool
	open  []net.Conn
}

func startRelay(t *testing.T, url string) *relay {
	scheme, server, _ := strings.Cut(url, "://")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	r := &relay{address: scheme + "://" + listener.Addr().String(), server: server}
	t.Cleanup(func() { _ = listener.Close(); r.cut(true) })
	go func() {
		for in, err := listener.Accept(); err == nil; in, err = listener.Accept() {
			r.pass(in)
		}
	}()
	return r
}

func (r *relay) pass(in net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isCut {
		_ = in.Close()
		return
	}
	out, err := net.Dial("tcp", r.server)
	if err != nil {
		_ = in.Close()
		return
	}
	r.open = append(r.open, in, out)
	go func() { _, _ = io.Copy(out, in); _ = out.Close() }()
	go func() { _, _ = io.Copy(in, out); _ = in.Close() }()
}

func (r *relay) cut(cut bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isCut = cut; cut {
		for _, conn := range r.open {
			_ = conn.Close()
		}
	}
}
