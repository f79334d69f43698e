// Package httpapi serves the agent's HTTP API.
//
// Whoever can open the Unix socket may read. A change needs root or the agent's
// own user, on that socket. The TCP listener only ever reads.
package httpapi

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/reconcile"
)

const (
	// stallTimeout is how long a client may take to send a request or to take a reply.
	stallTimeout = 30 * time.Second
	idleTimeout  = 2 * time.Minute
	maxHeader    = 64 << 10
	// closeWait bounds the wait for requests at a stop, which may take a second in all.
	closeWait = 150 * time.Millisecond
	drainWait = 500 * time.Millisecond
)

// Backend is the agent, as the API sees it.
type Backend struct {
	Store  *client.Store
	Reload func(context.Context) (client.Report, error)
	// Ready closes when the first fingerprint is done.
	Ready <-chan struct{}
	// Alive returns an error if one of the agent's own loops has stopped.
	Alive func(context.Context) error
	Log   hclog.Logger

	Publishers func() map[string]client.PublisherStatus
	Published  func() map[string][]api.Published
	Stats      func() Stats

	// ActiveSocket leads to the active instance, and HasName says if that is this one.
	ActiveSocket string
	HasName      func() bool
	// Handover takes over a successor's connection.
	Handover func(*net.UnixConn)
	// Upgrade returns the pid of a successor that has taken over.
	Upgrade func(context.Context) (int, error)
}

// Server answers on any number of listeners.
type Server struct {
	backend  Backend
	http     *http.Server
	security atomic.Pointer[Security]
	encoded  nodeCache
	release  context.CancelFunc // ends the requests that block
	serving  sync.WaitGroup
	open     connCounter

	mu          sync.Mutex
	role        role
	period      *activePeriod // set while active
	roleChanged reconcile.Notifier
}

// New returns a server with no listeners.
func New(backend Backend) *Server {
	ctx, release := context.WithCancel(context.Background())
	s := &Server{backend: backend, release: release}
	s.http = &http.Server{
		Handler:           s.guard(http.HandlerFunc(s.dispatch)),
		ConnState:         s.count,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnContext:       withCaller,
		ReadHeaderTimeout: stallTimeout,
		WriteTimeout:      stallTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeader,
		ErrorLog:          backend.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	return s
}

func (s *Server) count(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.open.admit(conn)
	case http.StateClosed, http.StateHijacked:
		s.open.add(conn, -1)
	}
}

// Serve starts answering on a listener, and takes over closing it.
func (s *Server) Serve(listener net.Listener) {
	if _, isTCP := listener.(*net.TCPListener); isTCP {
		listener = maybeTLS{listener, &s.security}
	}
	s.serving.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			s.backend.Log.Error("the API stopped listening", "address", listener.Addr(), "error", err)
		}
	})
}

// Drain is Close for a server that has another to pass requests to, and has stopped
// accepting. Close alone would drop a connection whose request is on its way.
func (s *Server) Drain() {
	s.StandBy()
	s.serving.Wait()
	for deadline := time.Now().Add(drainWait); s.open.total() > 0 && time.Now().Before(deadline); {
		time.Sleep(forwardPause)
	}
	s.Close()
}

// Close answers blocked readers with the current snapshot, and closes the connections.
func (s *Server) Close() {
	s.release()
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
	s.serving.Wait()
}
