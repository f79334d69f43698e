package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/rules"
)

// Conditions is what the routes of conditions ask of the agent.
type Conditions interface {
	Describe() api.Conditions
	Silence(name string, until time.Time) error
	Clear(ctx context.Context, prefixes []string) ([]string, error)
}

// ConditionRoutes returns what adds /v1/conditions and /v1/clear to a mux.
func ConditionRoutes(backend Conditions) func(*http.ServeMux) {
	c := conditionRoutes{backend}
	return func(mux *http.ServeMux) {
		mux.HandleFunc("GET /v1/conditions", func(w http.ResponseWriter, _ *http.Request) { send(w, http.StatusOK, encode(c.Describe())) })
		mux.HandleFunc("POST /v1/conditions/{name}/silence", c.silence)
		mux.HandleFunc("POST /v1/clear", c.clear)
	}
}

type conditionRoutes struct{ Conditions }

func (c conditionRoutes) silence(w http.ResponseWriter, r *http.Request) {
	name, text := r.PathValue("name"), r.URL.Query().Get("for")
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		refuse(w, http.StatusBadRequest, fmt.Sprintf("for %q is not a duration such as 2h, or 0 to end the silence", text))
		return
	}
	err = c.Silence(name, time.Now().Add(duration))
	all := c.Describe().Conditions
	at := slices.IndexFunc(all, func(c api.Condition) bool { return c.Name == name })
	switch _, unknown := errors.AsType[rules.NoCondition](err); {
	case unknown:
		refuse(w, http.StatusNotFound, err.Error())
	case err != nil:
		refuse(w, http.StatusInternalServerError, fmt.Sprintf("the change holds, but would not outlast a restart: %v", err))
	case at < 0:
		refuse(w, http.StatusNotFound, fmt.Sprintf("a reload has just removed the condition %q", name))
	default:
		send(w, http.StatusOK, encode(all[at]))
	}
}

func (c conditionRoutes) clear(w http.ResponseWriter, r *http.Request) {
	cleared, err := c.Clear(r.Context(), r.URL.Query()["prefix"])
	if err != nil {
		refuse(w, http.StatusInternalServerError, err.Error())
		return
	}
	send(w, http.StatusOK, encode(api.Cleared{Cleared: append([]string{}, cleared...)}))
}
