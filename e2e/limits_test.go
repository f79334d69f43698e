package e2e

import (
	"compress/gzip"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	// memoryCapMiB leaves room for the race detector. The huge and endless inputs are far above it.
	memoryCapMiB = 512
	hugeFileSize = 8 << 30
	overFileSize = "larger than the limit of 4 MiB"
)

// capped kills a process whose peak memory passes the cap, and fails the test.
// A limit on address space would stop a race-built binary from starting.
func (p *process) capped(mib int) *process {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ; !p.over(); time.Sleep(5 * time.Millisecond) {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
			_, peak, _ := strings.Cut(string(status), "VmHWM:")
			var kib int
			if _, err := fmt.Sscan(peak, &kib); err == nil && kib > mib<<10 {
				p.t.Errorf("%s took more than %d MiB", p.cmd, mib)
				p.kill()
			}
		}
	}()
	p.t.Cleanup(func() { p.kill(); <-done })
	return p
}

// huge makes a sparse file.
func (m *machine) huge(name string) string {
	testenv.Must(m.t, os.Truncate(m.write(name, ""), hugeFileSize))
	return m.path(name)
}

func (m *machine) startCapped() *agent {
	m.t.Helper()
	a := m.launch()
	a.capped(memoryCapMiB).logs("agent ready")
	return a
}

func (m *machine) writeKubeconfig(server *httptest.Server, tokenFile string) {
	m.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	m.write("kubeconfig", fmt.Sprintf(`current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: %q, certificate-authority: ca.pem}}]
users: [{name: u, user: {tokenFile: %q}}]
`, server.URL, tokenFile))
}

func TestLimitsOfConfigs(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	testenv.Must(t, syscall.Mkfifo(m.path("fifo.hcl"), 0o644))
	m.write("crowd/0", "")
	for i := range 10_000 {
		testenv.Must(t, os.Link(m.path("crowd/0"), m.path(fmt.Sprint("crowd/", i+1))))
	}
	for path, cause := range map[string]string{
		m.huge("huge.hcl"): overFileSize,
		m.path("fifo.hcl"): "is a FIFO",
		"/dev/zero":        "is a device",
		m.path("crowd"):    "more than 10000 files",
		m.write("deep.hcl", "a = "+strings.Repeat("[\n", 1<<20)):                   "more than 100 deep",
		m.write("deep.json", strings.Repeat("{\"a\":\n", 1000)):                    "more than 100 deep",
		m.write("long.hcl", `name = "`+strings.Repeat("x", 3<<20)+`"`):             "256 KiB",
		m.write("key.hcl", "client { meta { "+strings.Repeat("k", 513)+" = 1 } }"): "512 bytes",
	} {
		m.spawn("validate", "-config", path).capped(memoryCapMiB).exits(1).logs(path, cause)
	}
}

func TestLimitsOfPluginsAndMachineFiles(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	var settings strings.Builder
	plugins := map[string]struct{ script, cause string }{
		"flood":  {"exec /usr/bin/yes a=b", "1 MiB"},
		"errors": {"exec /usr/bin/yes a=b >&2", "1 MiB"},
		"many":   {"/usr/bin/seq -f k%g=1 10001", "limit of 10000 facts"},
		"key":    {"printf %0513d=1 0", "limit of 512 bytes"},
		"value":  {"printf a=%065537d 0", "limit of 64 KiB"},
		"deep":   {`/usr/bin/yes '{"a":' | /usr/bin/head -n 100000`, "exceeded max depth"},
		"nested": {"exec /bin/cat $DIR/nested.json", "deeper than the limit of 32"},
	}
	for name, plugin := range plugins {
		m.script(name, plugin.script)
		fmt.Fprintf(&settings, "fingerprinter %q { command = [\"$DIR/%[1]s\"] }\n", name)
	}
	m.write("nested.json", strings.Repeat(`{"a":`, 100)+"1"+strings.Repeat("}", 100))
	m.huge("net.d/huge.conflist")
	m.write("net.d/deep.conflist", strings.Repeat(`{"a":`, 100_000))
	m.huge("features")
	m.configure(settings.String() + `fleet { allow_rollouts = true }
		publish "nfd" { path = "$DIR/features" }
		publish "file" { path = "$DIR/features" }`)
	a := m.startCapped()
	for name, plugin := range plugins {
		a.expectState(name, "stale", plugin.cause)
	}
	a.logs("huge.conflist: is "+overFileSize, "deep.conflist: is not valid JSON", "features: is "+overFileSize, "features: is larger than the limit of 64 MiB")
	a.expect("cni.invalid_files=2")

	large := fmt.Sprintf("%q\n", strings.Repeat("x", 200<<10))
	for path, cause := range map[string]string{
		m.huge("huge.hcl"): overFileSize,
		m.write("large.hcl", `package "p" { version = "1.0.0", files { a = `+large+"b = "+large+"c = "+large+"} }"): "limit of 512 KiB",
	} {
		m.background("rollout", "apply", path).capped(memoryCapMiB).exits(1).logs(path, cause)
	}

	m.huge("root/etc/os-release")
	m.huge("root/proc/cpuinfo")
	m.write("root/sys/devices/system/cpu/online", "0-4000000000")
	m.spawn("fingerprint", "-root", m.path("root")).capped(memoryCapMiB).exits(0).logs("os-release: is " + overFileSize)
}

func TestLimitsOfAllCNIFilesTogether(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.write("large", `{"name": "a", "type": "bridge"}`+strings.Repeat(" ", 4_000_000))
	for i := range 200 {
		testenv.Must(t, os.Symlink(m.path("large"), m.path(fmt.Sprint("net.d/", i, ".conf"))))
	}
	m.startCapped().expectState("cni", "stale", "together pass the limit of 32 MiB")
}

func TestLimitsOfStateAndRequests(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`fleet { allow_rollouts = true }`)
	m.huge("state/node.json")
	m.startCapped().logs("set aside", "limit of 64 MiB")
	_, err := m.client().ApplyRollout(t.Context(), api.RolloutRequest{File: "p.hcl", Content: strings.Repeat("#", 8<<20)})
	if err == nil || !strings.Contains(err.Error(), "at most 8 MiB") {
		t.Errorf("a large request gave %v", err)
	}
}

func TestLimitsOfRepliesAndCredentials(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	// It stands in for Nomad, an API server and an agent, and its reply never ends.
	endless := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := io.Writer(w)
		if strings.HasPrefix(r.URL.Path, "/v1/client/") {
			w.Header().Set("Content-Encoding", "gzip")
			body, _ = gzip.NewWriterLevel(w, gzip.BestSpeed)
		}
		chunk := []byte(strings.Repeat("x", 1<<20))
		for _, err := io.WriteString(body, `{"a": "`); err == nil; {
			_, err = body.Write(chunk)
		}
	})
	plain, secure := httptest.NewServer(endless), httptest.NewTLSServer(endless)
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)

	m := newMachine(t)
	m.write("token", "secret")
	m.writeKubeconfig(secure, "token")
	publishers := func(token, kubeconfig string) {
		m.configure(fmt.Sprintf(`publish "nomad" { address = %q, token_file = "$DIR/%s" }
			publish "kubernetes" { kubeconfig = "$DIR/%s" }`, secure.URL, token, kubeconfig))
	}
	m.write("authorities/ca.pem", m.read("ca.pem"))
	m.env = []string{"NOMAD_CAPATH=" + m.path("authorities")}
	publishers("token", "kubeconfig")
	a := m.startCapped()
	a.logs(secure.URL+" is "+overFileSize, secure.Listener.Addr().String()+" is larger than the limit of 8 MiB")

	m.huge("huge-token")
	m.huge("huge-kubeconfig")
	publishers("huge-token", "huge-kubeconfig")
	a.reload()
	a.logs("huge-token: is "+overFileSize, "huge-kubeconfig: is "+overFileSize)

	m.writeKubeconfig(secure, "/dev/zero")
	m.huge("authorities/huge.pem")
	publishers("token", "kubeconfig")
	a.reload()
	a.logs("kubeconfig: /dev/zero: is a device", "huge.pem: is "+overFileSize)

	m.configure(`api { listen = "127.0.0.1:4650", token_file = "$DIR/huge-token" }`)
	a.stop()
	m.background("agent").capped(memoryCapMiB).exits(1).logs("huge-token: is " + overFileSize)

	// The race detector would multiply the 256 MiB that a reply may take.
	if !testenv.RaceDetector {
		m.spawn("status", "-address", plain.URL).capped(2 * memoryCapMiB).exits(1).logs("larger than the limit of 256 MiB")
	}
}
