package httpapi

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/unixsock"
)

const (
	// finishTimeout is how long a handover waits for requests that do real work.
	finishTimeout = 2 * time.Second
	// forwardPause is a standby's wait between tries, while no agent listens at whorl.sock.
	forwardPause = 5 * time.Millisecond
)

// role decides who answers a request.
type role int

const (
	starting   role = iota // it holds data requests, and is not healthy
	takingOver             // it holds all requests
	active                 // it answers them
	standby                // it is healthy, and passes the rest to the active instance
)

// period lasts from Activate until the next change of role.
type activePeriod struct {
	mux      *http.ServeMux
	inFlight sync.WaitGroup
	// Ending polls answers the requests that only wait for a change. Ending work ends all.
	polls, work       context.Context
	endPolls, endWork context.CancelFunc
}

// Hold makes requests wait until Activate or StandBy.
func (s *Server) Hold() { s.setRole(takingOver, nil) }

// Activate answers requests, on the usual routes and these.
func (s *Server) Activate(adders ...func(*http.ServeMux)) {
	t := &activePeriod{mux: s.routes()}
	t.work, t.endWork = context.WithCancel(context.Background())
	t.polls, t.endPolls = context.WithCancel(t.work)
	for _, add := range adders {
		add(t.mux)
	}
	s.setRole(active, t)
}

// StandBy passes new requests on, and returns once the accepted ones are answered.
func (s *Server) StandBy() {
	if t := s.setRole(standby, nil); t != nil {
		t.endPolls()
		defer t.endWork()
		answered := make(chan struct{})
		go func() {
			t.inFlight.Wait()
			close(answered)
		}()
		select {
		case <-answered:
		case <-time.After(finishTimeout):
		}
	}
}

// Active reports whether the server answers requests itself.
func (s *Server) Active() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.role == active
}

func (s *Server) setRole(r role, t *activePeriod) (previous *activePeriod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	previous, s.role, s.period = s.period, r, t
	s.roleChanged.Broadcast()
	return previous
}

func (s *Server) dispatch(w http.ResponseWriter, r *http.Request) {
	route := r.Method + " " + r.URL.Path
	// A handover's own requests outlast the period that they end.
	own := route == "POST /v1/handover" || route == "POST /v1/upgrade"
	for giveUp := time.Now().Add(stallTimeout); ; {
		s.mu.Lock()
		role, t, moved := s.role, s.period, s.roleChanged.Wait()
		if t != nil && !own {
			t.inFlight.Add(1)
		}
		s.mu.Unlock()

		var again <-chan time.Time
		if role == standby {
			w.Header().Set("Connection", "close")
		}
		switch {
		case role == active && own:
			t.mux.ServeHTTP(w, r)
			return
		case role == active:
			t.serve(w, r)
			return
		case route == "POST /v1/handover":
			refuse(w, http.StatusServiceUnavailable, "this instance is not the active one")
			return
		case r.URL.Path == "/v1/health" && (role == starting || role == standby && s.wasReady()):
			s.health(w, r)
			return
		case role == standby && s.forward(w, r):
			return
		case role == standby && time.Now().After(giveUp):
			refuse(w, http.StatusServiceUnavailable, "this instance is a standby, and cannot reach the active one")
			return
		case role == standby:
			again = time.After(forwardPause)
		}
		select {
		case <-moved:
		case <-again:
		case <-r.Context().Done():
			refuse(w, http.StatusServiceUnavailable, "the agent is stopping")
			return
		}
	}
}

// wasReady is false for a successor that failed. Its callers meant to ask the active instance.
func (s *Server) wasReady() bool {
	select {
	case <-s.backend.Ready:
		return true
	default:
		return false
	}
}

func (t *activePeriod) serve(w http.ResponseWriter, r *http.Request) {
	defer t.inFlight.Done()
	// The handlers would drop a bad pair in silence, and no prefix means every fact.
	if _, err := url.ParseQuery(r.URL.RawQuery); err != nil {
		refuse(w, http.StatusBadRequest, "cannot read the query: "+err.Error()+"; percent-encode its values")
		return
	}
	end := t.work
	if r.URL.Path == "/v1/node" || r.URL.Path == "/v1/changes" {
		end = t.polls
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(end, cancel)()
	if _, pattern := t.mux.Handler(r); pattern == "" {
		w = routeRefusal{w, r}
	}
	t.mux.ServeHTTP(w, r.WithContext(ctx))
}

// forward serves a caller whose connection is from before the handover. It reports
// false, having written nothing, if there is no active instance just now.
func (s *Server) forward(w http.ResponseWriter, r *http.Request) bool {
	if s.backend.HasName() { // it would reach itself
		return false
	}
	conn, err := unixsock.Dial(r.Context(), s.backend.ActiveSocket)
	if err != nil {
		return false
	}
	defer conn.Close()
	answered := true
	proxy := httputil.ReverseProxy{
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }},
		Rewrite: func(p *httputil.ProxyRequest) {
			// Nothing blocks here, or the standby could not leave. The caller asks
			// again, on a new connection.
			query := p.Out.URL.Query()
			query.Set("wait", "0s")
			query.Del("follow")
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "http", "whorl", query.Encode()
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			// A read can be tried again, but a change may have been made.
			if answered = r.Method != http.MethodGet; answered {
				refuse(w, http.StatusBadGateway, "the active instance did not answer: "+err.Error())
			}
		},
		ErrorLog: s.http.ErrorLog,
	}
	allowWrite(w)
	proxy.ServeHTTP(w, r)
	return answered
}

func (s *Server) handover(w http.ResponseWriter, _ *http.Request) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		refuse(w, http.StatusInternalServerError, err.Error())
		return
	}
	_ = conn.SetDeadline(time.Time{})
	s.backend.Handover(conn.(*net.UnixConn)) // the guard lets no other kind make a change
}

func (s *Server) upgrade(w http.ResponseWriter, r *http.Request) {
	// It goes on if the caller hangs up, since a successor must not be left half way.
	pid, err := s.backend.Upgrade(context.WithoutCancel(r.Context()))
	if err != nil {
		refuse(w, http.StatusConflict, err.Error())
		return
	}
	w.Header().Set("Connection", "close")
	send(w, http.StatusOK, encode(api.Upgraded{PID: pid}))
}
