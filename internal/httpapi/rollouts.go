package httpapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/fleet/rollout"
)

// maxRolloutRequest holds the largest file that can be read, even if JSON doubles it.
const maxRolloutRequest = 2 * files.MaxSize

// RolloutRoutes serves the rollouts in a fleet's store.
func RolloutRoutes(m *fleet.Member) func(*http.ServeMux) {
	return func(mux *http.ServeMux) {
		mux.HandleFunc("POST /v1/rollouts", func(w http.ResponseWriter, r *http.Request) { applyRollout(w, r, m.Current(r.Context())) })
		mux.HandleFunc("GET /v1/rollouts", func(w http.ResponseWriter, r *http.Request) {
			statuses, err := rollout.Statuses(r.Context(), m.Current(r.Context()), "")
			answer(w, statuses, err)
		})
		mux.HandleFunc("GET /v1/rollouts/{name}", func(w http.ResponseWriter, r *http.Request) {
			statuses, err := rollout.Statuses(r.Context(), m.Current(r.Context()), r.PathValue("name"))
			answer(w, append(statuses, api.RolloutStatus{})[0], err)
		})
		mux.HandleFunc("GET /v1/rollouts/{name}/history", func(w http.ResponseWriter, r *http.Request) {
			revisions, err := rollout.History(r.Context(), m.Current(r.Context()), r.PathValue("name"))
			answer(w, revisions, err)
		})
		// It changes nothing, but is a POST so that only root and the agent's user may call it.
		mux.HandleFunc("POST /v1/rollouts/{name}/output", func(w http.ResponseWriter, r *http.Request) {
			outputs, err := rollout.Failures(r.Context(), m.Current(r.Context()), r.PathValue("name"))
			answer(w, outputs, err)
		})
		mux.HandleFunc("POST /v1/rollouts/{name}/{action}", func(w http.ResponseWriter, r *http.Request) {
			answer(w, struct{}{}, rollout.Operate(r.Context(), m.Current(r.Context()), r.PathValue("name"), api.RolloutAction(r.PathValue("action"))))
		})
	}
}

func applyRollout(w http.ResponseWriter, r *http.Request, store kv.Store) {
	var request api.RolloutRequest
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRolloutRequest))
	decoder.DisallowUnknownFields() // a misspelt dry_run must not apply for real
	if err := decoder.Decode(&request); err != nil {
		refuse(w, http.StatusBadRequest, fmt.Sprintf(`the request is not {"file", "content", "dry_run", "force"} in at most %d MiB: %v`, maxRolloutRequest>>20, err))
		return
	}
	spec, err := rollout.Parse(request.File, []byte(request.Content))
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	plan, err := rollout.ApplySpec(r.Context(), store, spec, request.Force, request.DryRun)
	answer(w, plan, err)
}

func answer[T any](w http.ResponseWriter, reply T, err error) {
	switch refusal, refused := errors.AsType[rollout.Refusal](err); {
	case refusal.NotFound:
		refuse(w, http.StatusNotFound, err.Error())
	case refused:
		refuse(w, http.StatusConflict, err.Error())
	case err != nil:
		refuse(w, http.StatusBadGateway, err.Error())
	default:
		send(w, http.StatusOK, encode(reply))
	}
}
