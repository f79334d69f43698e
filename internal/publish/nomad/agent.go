package nomad

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	socktemplate "github.com/hashicorp/go-sockaddr/template"
	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

const (
	defaultHost = "127.0.0.1"
	defaultPort = 4646
)

// agentAddress returns the URL at which Nomad's own files make it listen.
func agentAddress(agent setting.Nomad, hasTLSFiles bool) (string, error) {
	list := cmp.Or(agent.HTTPAddresses, agent.BindAddr, defaultHost)
	if strings.Contains(list, "{{") {
		var err error
		if list, err = socktemplate.Parse(list); err != nil {
			return "", errors.New("cannot evaluate the template in Nomad's addresses.http or bind_addr; correct it, or set address")
		}
	}
	hosts := strings.Fields(list)
	if len(hosts) == 0 {
		return "", errors.New("there is no address on this machine for Nomad's addresses.http or bind_addr; check its interface, or set address")
	}
	address := url.URL{Scheme: "http", Host: net.JoinHostPort(chooseHost(hosts), agentPort(agent))}
	if agent.TLS || hasTLSFiles {
		address.Scheme = "https"
	}
	if _, err := url.Parse(address.String()); err != nil {
		return "", errors.New("there is no host in Nomad's addresses.http or bind_addr; correct it, or set address")
	}
	return address.String(), nil
}

func agentPort(agent setting.Nomad) string { return strconv.Itoa(cmp.Or(agent.HTTPPort, defaultPort)) }

// chooseHost prefers loopback, which stays up when other links do not.
func chooseHost(hosts []string) string {
	for _, host := range hosts {
		switch ip, _ := netip.ParseAddr(strings.Trim(host, "[]")); {
		case ip.IsUnspecified(): // a listener on :: takes IPv4 too
			return defaultHost
		case ip.IsLoopback():
			return ip.String()
		}
	}
	return strings.Trim(hosts[0], "[]")
}

// addAgentTLS fills what is unset from Nomad's tls block. An address with another
// port may be a proxy, which has certificates of its own.
func addAgentTLS(security *nomadapi.TLSConfig, agent setting.Nomad, address string) {
	parsed, err := url.Parse(address)
	if !agent.TLS || err != nil || parsed.Scheme != "https" || cmp.Or(parsed.Port(), "443") != agentPort(agent) {
		return
	}
	if security.CACert == "" && security.CAPath == "" {
		security.CACert = agent.CAFile
	}
	if agent.VerifyHTTPSClient && security.ClientCert == "" && security.ClientKey == "" {
		security.ClientCert, security.ClientKey = agent.CertFile, agent.KeyFile
	}
	if security.TLSServerName == "" && agent.CertFile != "" {
		security.TLSServerName = serverName(agent.CertFile, parsed.Hostname())
	}
}

// serverName returns a name that Nomad's certificate is valid for. Such a certificate
// usually names a role, as in client.global.nomad, and not the address that Nomad binds.
// If the file cannot be read, the handshake tells whether the host will do.
func serverName(certFile, host string) string {
	text, _ := files.ReadText(certFile)
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		cert, err := x509.ParseCertificate(block.Bytes)
		switch {
		case err != nil: // the file may hold the key too
		case cert.VerifyHostname(host) == nil:
			return host
		case len(cert.DNSNames) > 0:
			return strings.Replace(cert.DNSNames[0], "*", "nomad", 1)
		case len(cert.IPAddresses) > 0:
			return cert.IPAddresses[0].String()
		}
	}
	return host
}
