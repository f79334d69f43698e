package httpapi

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
)

const (
	defaultWait = 30 * time.Second
	maxWait     = 10 * time.Minute
)

func (s *Server) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/node", s.node)
	mux.HandleFunc("POST /v1/reload", s.reload)
	mux.HandleFunc("GET /v1/changes", s.changes)
	mux.HandleFunc("GET /v1/health", s.health)
	mux.HandleFunc("GET /v1/published", func(w http.ResponseWriter, _ *http.Request) {
		send(w, http.StatusOK, encode(s.backend.Published()))
	})
	mux.HandleFunc("POST /v1/handover", s.handover)
	mux.HandleFunc("POST /v1/upgrade", s.upgrade)
	metrics := sync.OnceValue(s.metricsHandler) // most agents are never scraped
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) { metrics().ServeHTTP(w, r) })
	return mux
}

func (s *Server) node(w http.ResponseWriter, r *http.Request) {
	q, err := parseQuery(r)
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), q.wait)
	defer cancel()
	node, selected := s.backend.Store.Node(), map[string]string(nil)
	switch {
	case q.hasIndex && q.prefixes != nil:
		node, selected = q.prefixes.wait(ctx, s.backend.Store, q.index)
	case q.hasIndex:
		node = s.backend.Store.Wait(ctx, q.index)
	case q.prefixes != nil:
		selected = q.prefixes.facts(node.Attributes)
	}
	w.Header().Set("X-Whorl-Index", strconv.FormatUint(node.Index, 10))
	if selected == nil {
		send(w, http.StatusOK, s.encoded.of(node, s.backend.Publishers()))
		return
	}
	part := *node
	part.Attributes, part.Publishers = selected, s.backend.Publishers()
	send(w, http.StatusOK, encode(part))
}

func (s *Server) reload(w http.ResponseWriter, r *http.Request) {
	report, err := s.backend.Reload(r.Context())
	switch {
	case err != nil:
		refuse(w, http.StatusServiceUnavailable, "the agent stopped before the reload ended")
	case report.Error != "":
		send(w, http.StatusUnprocessableEntity, encode(report))
	default:
		send(w, http.StatusOK, encode(report))
	}
}

func (s *Server) changes(w http.ResponseWriter, r *http.Request) {
	q, err := parseQuery(r)
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	for index := q.index; r.Context().Err() == nil; {
		newest := s.backend.Store.Node().Index
		events, complete := s.backend.Store.Since(index)
		if len(events) > 0 {
			newest = events[len(events)-1].Index
		}
		if q.prefixes != nil {
			events = q.prefixes.events(events)
		}
		if !complete {
			gap := client.Event{Index: index, Time: time.Now().UTC(), Changes: []client.Change{}, Truncated: true}
			events = append([]client.Event{gap}, events...)
		}
		allowWrite(w)
		for _, event := range events {
			_, _ = w.Write(encode(event)) // Flush reports a failure
		}
		if !q.follow || r.Method == http.MethodHead || http.NewResponseController(w).Flush() != nil {
			return
		}
		index = newest
		s.backend.Store.Wait(r.Context(), index)
	}
}

func (s *Server) health(w http.ResponseWriter, r *http.Request) {
	select {
	case <-s.backend.Ready:
	default:
		refuse(w, http.StatusServiceUnavailable, "the first fingerprint is not done yet")
		return
	}
	if err := s.backend.Alive(r.Context()); err != nil {
		refuse(w, http.StatusServiceUnavailable, err.Error())
		return
	}
	send(w, http.StatusOK, []byte(`{"healthy":true}`+"\n"))
}

type query struct {
	index    uint64
	hasIndex bool
	wait     time.Duration
	follow   bool
	prefixes prefixes // nil is every fact
}

func parseQuery(r *http.Request) (query, error) {
	values := r.URL.Query()
	q := query{hasIndex: values.Has("index"), wait: defaultWait, prefixes: values["prefix"]}
	if len(q.prefixes) > maxPrefixes {
		return q, fmt.Errorf("the query has more than %d prefixes; use fewer and shorter ones", maxPrefixes)
	}
	var err error
	if text := values.Get("index"); q.hasIndex {
		if q.index, err = strconv.ParseUint(text, 10, 64); err != nil {
			return q, fmt.Errorf("index %q is not a whole number; use the last reply's X-Whorl-Index", text)
		}
	}
	if text := values.Get("wait"); values.Has("wait") {
		if q.wait, err = time.ParseDuration(text); err != nil || q.wait < 0 {
			return q, fmt.Errorf("wait %q is not a duration such as 30s", text)
		}
		q.wait = min(q.wait, maxWait)
	}
	if text := values.Get("follow"); values.Has("follow") {
		if q.follow, err = strconv.ParseBool(text); err != nil {
			return q, fmt.Errorf("follow %q is not true or false", text)
		}
	}
	return q, nil
}

// encode takes only this project's reply types, none of which can fail to encode.
func encode[T any](reply T) []byte {
	body, _ := json.Marshal(reply)
	return append(body, '\n')
}

func refuse(w http.ResponseWriter, status int, message string) {
	send(w, status, encode(api.Error{Message: message}))
}

// routeRefusal turns a mux's plain 404 or 405 into a refusal like any other.
type routeRefusal struct {
	http.ResponseWriter
	request *http.Request
}

func (r routeRefusal) WriteHeader(status int) {
	if status < http.StatusBadRequest { // a redirect to the cleaned path
		r.ResponseWriter.WriteHeader(status)
		return
	}
	advice := "check the path, and that the agent is as new as its caller"
	if methods := r.Header().Get("Allow"); methods != "" {
		advice = "that path takes " + methods
	}
	refuse(r.ResponseWriter, status, fmt.Sprintf("there is no route %s %s; %s", r.request.Method, r.request.URL.EscapedPath(), advice))
}

func (routeRefusal) Write(text []byte) (int, error) { return len(text), nil }

func send(w http.ResponseWriter, status int, body []byte) {
	allowWrite(w)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body)
}

// allowWrite starts the client's time from now, not from before the request blocked.
func allowWrite(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(stallTimeout))
}
