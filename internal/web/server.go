// Package web serves the page of "whorl ui". It only reads.
//
// The process holds one copy of the fleet, and filters, sorts, groups and pages it, so a
// browser gets only what it shows. A read that fails ends that copy: old data is never served as new.
package web

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/overview"
)

//go:embed page
var page embed.FS

const (
	// maxHeaderBytes bounds the URL, and so every search and expression.
	maxHeaderBytes = 32 << 10
	// agentTimeout is for what a view asks of the agent beside the nodes. The page waits for longer.
	agentTimeout = 10 * time.Second
)

// Fleet is what the page shows.
type Fleet struct {
	Source overview.Source
	// Agent gives rollouts, history and its own node's details. It is nil for a scheduler.
	Agent *api.Client
}

type server struct {
	Fleet
	reader *reader
}

// Serve answers on a listener from [Listen] until the context ends.
func Serve(ctx context.Context, listener net.Listener, token string, fleet Fleet) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &server{Fleet: fleet, reader: newReader(fleet.Source)}
	go s.reader.run(ctx)

	httpServer := &http.Server{Handler: guard(token, listener.Addr(), s.routes()), MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout: time.Minute, WriteTimeout: time.Minute, IdleTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = httpServer.Close() })
	if err := httpServer.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *server) routes() http.Handler {
	mux := http.NewServeMux()
	index := func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, page, "page/index.html") }
	for _, path := range []string{"/{$}", "/nodes", "/node", "/drift", "/rollouts"} {
		mux.HandleFunc("GET "+path, index)
	}
	mux.Handle("GET /page/{file}", http.FileServerFS(page))
	mux.Handle("GET /data/overview", dataHandler(s, overviewOf))
	mux.Handle("GET /data/nodes", dataHandler(s, nodesOf))
	mux.Handle("GET /data/node", dataHandler(s, s.nodeOf))
	mux.Handle("GET /data/drift", dataHandler(s, driftOf))
	mux.Handle("GET /data/rollouts", dataHandler(s, s.rolloutsOf))
	return mux
}

// reply is what every view gets. It has one of View, Error and Reading.
type reply[View any] struct {
	Source overview.Description `json:"source"`
	// Read is when the nodes were read. A request with it as "after" waits for the next read.
	Read    time.Time `json:"read,omitzero"`
	View    *View     `json:"view,omitempty"`
	Error   string    `json:"error,omitempty"`
	Reading bool      `json:"reading,omitempty"`
}

func dataHandler[View any](s *server, build func(context.Context, *snapshot, url.Values) View) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		after, _ := time.Parse(time.RFC3339Nano, query.Get("after")) // with none, any read will do
		answer, status := reply[View]{Source: s.Source.Describe()}, http.StatusOK
		switch fleet := s.reader.latest(r.Context(), after); {
		case r.Context().Err() != nil:
			return
		case fleet == nil:
			answer.Reading, status = true, http.StatusAccepted
		case fleet.err != nil:
			answer.Read, answer.Error, status = fleet.read, fleet.err.Error(), http.StatusBadGateway
		default:
			ctx, cancel := context.WithTimeout(r.Context(), agentTimeout)
			defer cancel()
			answer.Read, answer.View = fleet.read, new(build(ctx, fleet, query))
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(answer) // it fails only if the browser has left
	}
}

// first returns at most limit items, and never nil, which JSON would give as null.
func first[T any](items []T, limit int) []T {
	return append([]T{}, items[:min(len(items), limit)]...)
}
