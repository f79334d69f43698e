package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/daemon"
)

// DaemonRoutes returns what adds /v1/daemons to a mux.
func DaemonRoutes(s *daemon.Supervisor) func(*http.ServeMux) {
	d := daemonRoutes{s}
	return func(mux *http.ServeMux) {
		mux.HandleFunc("GET /v1/daemons", d.list)
		mux.HandleFunc("GET /v1/daemons/{name}", d.one)
		mux.HandleFunc("POST /v1/daemons/{name}/ensure", d.change(s.Ensure))
		mux.HandleFunc("POST /v1/daemons/{name}/restart", d.change(s.Restart))
		mux.HandleFunc("POST /v1/daemons/{name}/stop", d.change(s.Stop))
	}
}

type daemonRoutes struct{ *daemon.Supervisor }

func (d daemonRoutes) describe(name string) api.Daemon {
	status, _ := d.Status(name)
	return api.Daemon{Name: name, State: status.State, Reason: status.Reason, Invocation: status.Invocation, Started: status.Started.UTC()}
}

func (d daemonRoutes) list(w http.ResponseWriter, _ *http.Request) {
	all := []api.Daemon{}
	for _, name := range d.Names() {
		all = append(all, d.describe(name))
	}
	send(w, http.StatusOK, encode(all))
}

func (d daemonRoutes) one(w http.ResponseWriter, r *http.Request) {
	if name, found := d.named(w, r); found {
		send(w, http.StatusOK, encode(d.describe(name)))
	}
}

// named refuses a request for a daemon that has no block.
func (d daemonRoutes) named(w http.ResponseWriter, r *http.Request) (string, bool) {
	name, names := r.PathValue("name"), d.Names()
	if slices.Contains(names, name) {
		return name, true
	}
	advice := "add a daemon block to the config, and reload"
	if len(names) > 0 {
		advice = "the config has: " + strings.Join(names, ", ")
	}
	refuse(w, http.StatusNotFound, fmt.Sprintf("there is no daemon %q; %s", name, advice))
	return name, false
}

func (d daemonRoutes) change(do func(context.Context, string, func(string)) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		name, found := d.named(w, r)
		if !found {
			return
		}
		w.Header().Set("Content-Type", "application/x-ndjson")
		write := func(update api.DaemonUpdate) {
			allowWrite(w)
			_, _ = w.Write(encode(update))
			_ = http.NewResponseController(w).Flush()
		}
		err := do(r.Context(), name, func(message string) { write(api.DaemonUpdate{Progress: message}) })
		if err != nil && (r.Context().Err() != nil || errors.Is(err, daemon.ErrClosed)) {
			return // with no last line, the client knows to ask the next agent
		}
		last := api.DaemonUpdate{Daemon: new(d.describe(name))}
		if err != nil {
			last.Error = err.Error()
		}
		write(last)
	}
}
