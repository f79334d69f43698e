package nomad

import (
	"fmt"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestAddressFollowsNomadsFiles(t *testing.T) {
	for agent, want := range map[setting.Nomad]string{
		{}:                                    "http://127.0.0.1:4646",
		{HTTPPort: 7646, BindAddr: "0.0.0.0"}: "http://127.0.0.1:7646",
		{BindAddr: "[::]", TLS: true}:         "https://127.0.0.1:4646",
		{BindAddr: "2001:db8::5"}:             "http://[2001:db8::5]:4646",
		{BindAddr: "fe80::5%e0"}:              "http://[fe80::5%25e0]:4646",
		{BindAddr: "node.example"}:            "http://node.example:4646",
		{BindAddr: "0.0.0.0", HTTPAddresses: "192.0.2.1 192.0.2.2"}: "http://192.0.2.1:4646",
		{HTTPAddresses: "192.0.2.1 127.0.0.9"}:                      "http://127.0.0.9:4646",
		{BindAddr: `{{ GetInterfaceIP "^no-such-link$" }}`}:         "there is no address on this machine",
		{BindAddr: "{{ Nonsense }}"}:                                "cannot evaluate the template",
		{BindAddr: "a/b"}:                                           "there is no host",
	} {
		if got, err := agentAddress(agent, false); got != want && !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("%+v: got %q, %v; want %s", agent, got, err, want)
		}
	}
}

func TestBlockAndVariablesWinOverNomadsFiles(t *testing.T) {
	for _, name := range []string{"CACERT", "CAPATH", "CLIENT_CERT", "CLIENT_KEY"} {
		t.Setenv("NOMAD_"+name, "")
	}
	t.Chdir(t.TempDir())
	open := setting.Nomad{HTTPPort: 7646, TLS: true, CAFile: "ca", CertFile: "cert", KeyFile: "key"}
	mutual := open
	mutual.VerifyHTTPSClient = true
	for _, test := range []struct {
		block          block
		variable, want string
	}{
		{block{Agent: open}, "", "https://127.0.0.1:7646 ca"},
		{block{Agent: mutual}, "", "https://127.0.0.1:7646 ca cert key"},
		{block{Agent: mutual, TLSCAFile: "a", TLSCertFile: "b", TLSKeyFile: "c"}, "", "https://127.0.0.1:7646 a b c"},
		{block{Agent: mutual}, "https://localhost:7646", "https://localhost:7646 ca cert key"},
		{block{Agent: mutual, Address: "https://proxy.example"}, "https://localhost:7646", "https://proxy.example"},
	} {
		t.Setenv("NOMAD_ADDR", test.variable)
		s, err := nomad{settings: test.block}.clientSettings()
		testenv.Must(t, err)
		if got := strings.TrimSpace(fmt.Sprintln(s.Address, s.TLSConfig.CACert, s.TLSConfig.ClientCert, s.TLSConfig.ClientKey)); got != test.want {
			t.Errorf("%+v: got %s, want %s", test, got, test.want)
		}
	}
}
