package config

import (
	"net"
	"net/netip"
	"strings"

	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/setting"
)

func (l *loader) decodeAPI(block hclfile.Value) {
	l.apiAt = block
	api := &l.config.API
	block.Decode(hclfile.Fields{
		"listen":        setting.HostPort(&api.Listen),
		"token_file":    setting.Path(&api.TokenFile),
		"tls_cert_file": setting.Path(&api.TLSCertFile),
		"tls_key_file":  setting.Path(&api.TLSKeyFile),
	})
}

func (l *loader) checkAPI() {
	api := l.config.API
	if api.Listen == "" && api != (setting.API{}) {
		l.apiAt.Warnf("api has no listen address, so its other settings have no effect; set listen, or remove them")
	}
	if api.Listen != "" && api.TokenFile == "" && !isLoopback(api.Listen) {
		l.apiAt.Errorf("api listens on %q, beyond loopback, with no token; set token_file, or listen on 127.0.0.1", api.Listen)
	}
	if (api.TLSCertFile == "") != (api.TLSKeyFile == "") {
		l.apiAt.Errorf("api has only one of tls_cert_file and tls_key_file; set both or neither")
	}
}

func isLoopback(listen string) bool {
	host, _, _ := net.SplitHostPort(listen)
	addr, err := netip.ParseAddr(host)
	return err == nil && addr.IsLoopback() || strings.EqualFold(host, "localhost")
}
