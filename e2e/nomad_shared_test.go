package e2e

import (
	"os/exec"
	"strings"
	"testing"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestNomadIsFoundThroughItsOwnFiles(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	for _, arguments := range []string{"ca create", "cert create -server"} {
		cmd := exec.Command(testenv.Program(t, "nomad"), strings.Fields("tls "+arguments)...)
		cmd.Dir = m.path("")
		startProcess(t, cmd).exits(0)
	}
	const ca, cert, key = "nomad-agent-ca.pem", "global-server-nomad.pem", "global-server-nomad-key.pem"
	// The certificate does not name this address.
	const shared = `
		addresses { http = "{{ print \"127.0.0.\" 7 }}" }
		ports { http = 7646 }
		tls {
			http = true, rpc = true, verify_https_client = true
			ca_file = "$DIR/` + ca + `", cert_file = "$DIR/` + cert + `", key_file = "$DIR/` + key + `"
		}`
	n := m.startNomad(shared)
	n.connect(nomadapi.Config{Address: "https://127.0.0.7:7646", TLSConfig: &nomadapi.TLSConfig{
		CACert: m.path(ca), ClientCert: m.path(cert), ClientKey: m.path(key), TLSServerName: "server.global.nomad",
	}})
	m.configure(shared + "\n" + `publish "nomad" { include = ["kernel.name"] }`)
	a := m.start()
	n.expect("whorl.kernel.name=linux")

	// The keys are withdrawn from where they were written.
	m.configure("")
	a.reload()
	n.expect("!whorl.")
}
