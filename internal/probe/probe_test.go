package probe

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
	"github.com/whorl-agent/whorl/internal/unixsock"
)

func TestCheck(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/moved" {
			http.Redirect(w, r, "/down", http.StatusFound)
		} else {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	address := server.Listener.Addr().String()
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := unixsock.Listen(socket, 0o600)
	testenv.Must(t, err)

	check := func(p Probe, want string) {
		t.Helper()
		got := ""
		if err := p.Check(t.Context()); err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%+v gives %q, want %q", p, got, want)
		}
	}
	check(Probe{Command: []string{"true"}}, "")
	check(Probe{Command: []string{"sh", "-c", "echo no >&2; exit 1"}}, "sh: exit status 1: no")
	check(Probe{TCP: address}, "")
	check(Probe{HTTP: server.URL + "/moved"}, "")
	check(Probe{HTTP: "http://u:secret@" + address + "/down?token=secret"}, server.URL+"/down: status 503")
	check(Probe{Socket: socket}, "")
	testenv.Must(t, listener.Close())
	check(Probe{Socket: socket}, socket+": connection refused")
}
