package e2e

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// request returns a reply as one text: status, headers and body.
func (m *machine) request(method, path string) string {
	m.t.Helper()
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", m.path("run/whorl.sock"))
	}}
	request, err := http.NewRequestWithContext(m.t.Context(), method, "http://whorl"+path, nil)
	testenv.Must(m.t, err)
	response, err := (&http.Client{Transport: transport, Timeout: testenv.WaitTimeout}).Do(request)
	testenv.Must(m.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testenv.Must(m.t, err)
	return fmt.Sprint(response.StatusCode, " ", response.Header, " ", string(body))
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// certificate writes NAME.crt and NAME.key for loopback. It is its own CA.
func (m *machine) certificate(name string) {
	public, private, err := ed25519.GenerateKey(nil)
	testenv.Must(m.t, err)
	template := &x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = name
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	testenv.Must(m.t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	testenv.Must(m.t, err)
	m.write(name+".crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
	m.write(name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

func TestRoutes(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`client { options { "fingerprint.allowlist" = "meta" } }`)
	m.start()
	contains(t, m.request("GET", "/v1/node"), "200 ", "X-Whorl-Index:[1]", `"meta":{"state":"ok","warnings":[],"error":""`, `"publishers":{}`)
	contains(t, m.request("GET", "/v1/node?index=1&wait=1ms"), "200 ", `"index":1,`)
	contains(t, m.request("GET", "/v1/node?index=999999&wait=10m"), "200 ", `"index":1,`)
	contains(t, m.request("GET", "/v1/node?index=x"), "400 ", "not a whole number")
	contains(t, m.request("GET", "/v1/node?index=1&wait=5"), "400 ", "not a duration")
	contains(t, m.request("GET", "/v1/node?prefix=a;b"), "400 ", "percent-encode")
	contains(t, m.request("GET", "/v1/health"), "200 ")
	contains(t, m.request("GET", "/v1/reload"), "405 ", `{"error":"there is no route GET /v1/reload; that path takes POST"}`)
	if reply := m.request("GET", "//v2/node"); strings.Contains(reply, "no route GET //") {
		t.Errorf("a redirect reads as a refusal: %s", reply)
	}
	contains(t, m.request("GET", "/v2/node"), "404 ", "application/json", `{"error":"there is no route GET /v2/node;`)
	contains(t, m.request("GET", "/v1/daemons/x"), "404 ", `{"error":"there is no daemon`)

	m.configure(`client { options { "fingerprint.allowlist" = "meta" }, meta { a = "1" } }`)
	contains(t, m.request("POST", "/v1/reload"), "200 ",
		`{"index":2,"changes":[{"key":"meta.a","old":null,"new":"1"}],"warnings":[],"restart_required":[],"error":""}`)
	contains(t, m.request("GET", "/v1/changes?index=1"), `{"index":2,"time":"`, `"trigger":"reload","changes":[{"key":"meta.a"`)
	contains(t, m.request("GET", "/v1/changes?index=77"), `"truncated":true`)
	m.configure("{{")
	contains(t, m.request("POST", "/v1/reload"), "422 ", "50-test.hcl:1")
}

func TestHealthWaitsForTheFirstFingerprint(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	running := hungPlugin(m)
	a := m.launch()
	running()
	contains(t, m.request("GET", "/v1/health"), "503 ")
	a.logs("agent ready")
	contains(t, m.request("GET", "/v1/health"), "200 ")
}

func TestTheSocketsGroupMayOnlyRead(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start()
	member := m.nobody(uint32(os.Getegid()))
	member.whorl(0, "get", "kernel.name")
	member.whorl(1, "reload").logs("needs root or the agent's own user")
	m.nobody(65534).whorl(3, "status").logs("permission denied")
}

func TestTheTCPListenerIsGuardedAndReadOnly(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	m.configure(`api { listen = "0.0.0.0:4650" }`)
	m.whorl(1, "agent").logs("token_file")

	m.configure(`api { listen = "127.0.0.1:4650" }`)
	a := m.start()
	m.whorl(0, "status", "-address", "http://127.0.0.1:4650")
	m.whorl(1, "reload", "-address", "http://127.0.0.1:4650").logs("read-only")

	m.certificate("api")
	m.write("token", "s3cret\n")
	m.configure(`api { listen = "127.0.0.1:4650", token_file = "$DIR/token", tls_cert_file = "$DIR/api.crt", tls_key_file = "$DIR/api.key" }`)
	a.reload()
	m.env = []string{"SSL_CERT_FILE=" + m.path("api.crt"), "WHORL_TOKEN=wrong"}
	m.whorl(1, "status", "-address", "https://127.0.0.1:4650").logs("token is missing or wrong")
	m.env[1] = "WHORL_TOKEN=s3cret"
	m.whorl(0, "status", "-address", "https://127.0.0.1:4650")
	m.whorl(1, "reload", "-address", "https://127.0.0.1:4650").logs("read-only")
	m.whorl(1, "status", "-address", "http://127.0.0.1:4650")
}

func TestNothingLeavesTheMachine(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	// The namespace has no route out, and counts even a packet that it cannot send.
	counters := func() string { return testenv.Read(t, "/proc/net/snmp") }
	before := counters()
	a := newMachine(t).start()
	a.reload()
	a.stop()
	if after := counters(); after != before {
		t.Errorf("IP counters moved from:\n%s\nto:\n%s", before, after)
	}
}

func TestAFloodOverTCPCannotLockOutTheSocket(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	m.configure(`api { listen = "` + tcpAPI + `" }`)
	a := m.start()
	testenv.Must(t, unix.Prlimit(a.cmd.Process.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 200, Max: 200}, nil))
	var last net.Conn
	for range 300 {
		conn, err := net.Dial("tcp", tcpAPI)
		testenv.Must(t, err)
		defer conn.Close()
		last = conn
	}
	// Sooner than the server would give up on a silent client anyway.
	testenv.Must(t, last.SetReadDeadline(time.Now().Add(20*time.Second)))
	if _, err := last.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("a connection past the limit got %v", err)
	}
	if report := a.reload(); len(report.Warnings) != 0 {
		t.Errorf("warnings: %q", report.Warnings)
	}
}
