package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/whorl-agent/whorl/api"
)

func TestExplainNamesAConditionThatDoesNotApply(t *testing.T) {
	t.Parallel()
	m := withNetwork(t, `condition "ForTraining" { when = meta.role == "training", require = gpu.healthy }`)
	m.start().expect("conditions.failing=0", "!condition.ForTraining")
	m.whorl(0, "explain").prints("Nothing that whorl knows of", `do not apply here, since their "when" is not true: ForTraining.`)
	m.whorl(0, "explain", "ForTraining").prints("the condition does not apply here", "meta.role")
}

// The agent is a stand-in, since a real publisher may look before the command's first reply.
func TestEndingASilenceWaitsForThePublisher(t *testing.T) {
	t.Parallel()
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/conditions/{name}/silence", func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(api.Condition{Name: r.PathValue("name"), Progress: "silenced"})
	})
	mux.HandleFunc("GET /v1/conditions", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(api.Conditions{Conditions: []api.Condition{{Name: "Afar", Progress: "silenced"}, {Name: "Here", Progress: "applied"}}})
	})
	agent := httptest.NewServer(mux)
	defer agent.Close()

	m := newMachine(t)
	m.whorl(0, "silence", "Here", "-for", "0", "-address", agent.URL).prints("Here is not silenced.")
	m.whorl(0, "silence", "Afar", "-for", "0", "-address", agent.URL).prints("may still be on the scheduler's node", "whorl_silence")
}
