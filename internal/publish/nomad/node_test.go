package nomad

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/cordon"
)

// serveReplies answers each path with a body, or with a status if that is a number, and any other with 404.
func serveReplies(t *testing.T, replies map[string]string) *scheduler {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply, found := replies[r.URL.Path]
		status := http.StatusNotFound
		if _, err := fmt.Sscan(reply, &status); err == nil || !found {
			w.WriteHeader(status)
		}
		_, _ = fmt.Fprint(w, reply)
	}))
	t.Cleanup(server.Close)
	return &scheduler{nomad: nomad{settings: block{Address: server.URL}}}
}

func TestNodeIDWithoutAnIdentity(t *testing.T) {
	const self = `{"stats": {"client": {"node_id": "n1"}}}`
	for _, test := range []struct{ identity, self, want string }{
		{"404", self, "n1"},
		{"500", self, "n1"},
		{"404", "403", "agent:read, since"},
		{"500", "403", "is not registered"},
		{"403", self, "node:write"},
	} {
		id, err := serveReplies(t, map[string]string{"/v1/client/identity": test.identity, "/v1/agent/self": test.self}).nodeID(t.Context())
		if id != test.want && !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%+v: got %q, %v", test, id, err)
		}
	}
}

func TestOnlyAMarkedNodeNeedsTheServersToWithdraw(t *testing.T) {
	for dynamic, needs := range map[string]bool{`{}`: false, `{"whorl_cordon_group": "a"}`: true, `{"unique.whorl_cordon": "{\"group\": \"a/b\"}"}`: true} {
		_, err := serveReplies(t, map[string]string{
			"/v1/client/metadata": `{"Dynamic": ` + dynamic + `}`, "/v1/client/identity": `{"Claims": {"nomad_node_id": "n1"}}`, "/v1/node/n1": "500",
		}).Read(t.Context())
		if err == nil || errors.Is(err, cordon.ErrNoNode) == needs {
			t.Errorf("with %s: got %v", dynamic, err)
		}
	}
}

func TestPlacesThatSomeoneOverwrote(t *testing.T) {
	s := serveReplies(t, map[string]string{"/v1/var/whorl/cordons/default": `{"Items": {"a": "b"}}`})
	if _, err := s.Places(t.Context(), s.Group()); !strings.Contains(fmt.Sprint(err), "nomad var purge -namespace default whorl/cordons/default") {
		t.Errorf("got %v", err)
	}
}
