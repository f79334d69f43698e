package config

import (
	"testing"

	"github.com/whorl-agent/whorl/internal/setting"
)

func TestNomadsAPISettingsMergeAsInNomad(t *testing.T) {
	c := mustLoad(t,
		`bind_addr = "192.0.2.1", ports { http = 7646, rpc = 7647 }, tls { http = true, rpc = true, ca_file = "/ca" }`,
		`{"bind_addr": "", "addresses": [{"http": "::1"}], "ports": {"serf": 1},
		  "tls": {"http": false, "verify_https_client": true, "cert_file": "/cert", "key_file": "/key"}}`)
	equal(t, c.Warnings, nil)
	equal(t, c.Nomad, setting.Nomad{
		BindAddr: "192.0.2.1", HTTPAddresses: "::1", HTTPPort: 7646,
		TLS: true, VerifyHTTPSClient: true, CAFile: "/ca", CertFile: "/cert", KeyFile: "/key",
	})
}

func TestABadSettingOfNomadsIsOnlyAWarning(t *testing.T) {
	for text, name := range map[string]string{
		`ports { http = "s3cret" }`: "ports", `ports { http = 65536 }`: "ports", `tls = "s3cret"`: "tls", `bind_addr = ["s3cret"]`: "bind_addr",
	} {
		c := mustLoad(t, text)
		equal(t, c.Nomad, setting.Nomad{})
		equal(t, c.Warnings, []string{"1.hcl:1: Nomad's " + name + ` is not valid, and is skipped; check it with "nomad config validate"`})
	}
}
