package nomad

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/tlsconfig"
	"github.com/whorl-agent/whorl/internal/unixsock"
)

const nomadHandshakeTimeout = 10 * time.Second

// need describes a request for its errors.
type need struct {
	right string // what the ACL token needs for it
	reply string // what the reply should be
}

func needMeta() need { return need{"node:write", "node metadata"} }
func needNode() need { return need{"node:write", "a node"} }

func reading(ctx context.Context) *nomadapi.QueryOptions {
	return new(nomadapi.QueryOptions).WithContext(ctx)
}

func writing(ctx context.Context) *nomadapi.WriteOptions {
	return new(nomadapi.WriteOptions).WithContext(ctx)
}

// call makes one request with a client and a connection of its own. Requests are
// rare and local, so that is the cheapest way to follow rotated tokens and
// certificates, and it leaves nothing open.
func (n nomad) call(need need, request func(*nomadapi.Client) error) error {
	settings, err := n.clientSettings()
	if err != nil {
		return err
	}
	address, err := url.Parse(settings.Address)
	if err != nil || !isNomadAddress(address) {
		// The config's own address was checked when it loaded. This one may hold a password.
		return errors.New("NOMAD_ADDR is not an address; write one such as http://127.0.0.1:4646")
	}
	transport, err := newNomadTransport(address, settings.TLSConfig)
	if err != nil {
		return err
	}
	settings.HttpClient = &http.Client{
		Transport: transport,
		// A redirect would carry the token to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	client, err := nomadapi.NewClient(settings)
	if err == nil {
		err = request(client)
	}
	if err == nil {
		return nil
	}
	return nomadFailure{
		need:       need,
		address:    address.Redacted(),
		token:      settings.SecretID,
		tokenFile:  n.settings.TokenFile,
		retryAfter: transport.retryAfter,
	}.explain(err)
}

// query is call for a read that must be answered at once.
func (n nomad) query(ctx context.Context, need need, request func(*nomadapi.Client, *nomadapi.QueryOptions) error) error {
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	return n.call(need, func(client *nomadapi.Client) error { return request(client, reading(ctx)) })
}

func isNomadAddress(address *url.URL) bool {
	if address.Scheme == "unix" {
		return address.Path != ""
	}
	return (address.Scheme == "http" || address.Scheme == "https") && address.Host != ""
}

// clientSettings lays the block over the NOMAD_* variables, and those over Nomad's own files.
func (n nomad) clientSettings() (*nomadapi.Config, error) {
	block, settings := n.settings, nomadapi.DefaultConfig()
	security := settings.TLSConfig
	if block.TLSCAFile != "" {
		security.CACert, security.CAPath, security.Insecure = block.TLSCAFile, "", false
	}
	security.ClientCert = cmp.Or(block.TLSCertFile, security.ClientCert)
	security.ClientKey = cmp.Or(block.TLSKeyFile, security.ClientKey)
	security.TLSServerName = cmp.Or(block.TLSServerName, security.TLSServerName)

	if block.Address != "" {
		settings.Address = block.Address
	} else if os.Getenv("NOMAD_ADDR") == "" {
		var err error
		hasTLSFiles := cmp.Or(security.CACert, security.CAPath, security.ClientCert) != ""
		if settings.Address, err = agentAddress(block.Agent, hasTLSFiles); err != nil {
			return nil, err
		}
	}
	addAgentTLS(security, block.Agent, settings.Address)

	settings.SecretID = strings.TrimSpace(settings.SecretID)
	if block.TokenFile != "" {
		var err error
		if settings.SecretID, err = files.ReadSecret(block.TokenFile); err != nil {
			return nil, fmt.Errorf("cannot read Nomad's token_file: %w", err)
		}
	}
	return settings, nil
}

// nomadTransport keeps the one header that nomad/api drops from its errors.
type nomadTransport struct {
	next       *http.Transport
	retryAfter string
}

func (t *nomadTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	// nomad/api would unzip the reply beyond the limit's reach. Without its header, net/http unzips first.
	request = request.Clone(request.Context())
	request.Header.Del("Accept-Encoding")
	response, err := t.next.RoundTrip(request)
	if err == nil {
		t.retryAfter = response.Header.Get("Retry-After")
		response.Body = http.MaxBytesReader(nil, response.Body, files.MaxSize)
	}
	return response, err
}

func newNomadTransport(address *url.URL, security *nomadapi.TLSConfig) (*nomadTransport, error) {
	next := &http.Transport{DisableKeepAlives: true}
	switch address.Scheme {
	case "unix":
		next.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return unixsock.Dial(ctx, address.Path)
		}
	case "https":
		var err error
		if next.TLSClientConfig, err = nomadTLS(security); err != nil {
			return nil, err
		}
		// A handshake outlives its request's context, so it needs a limit of its own.
		next.TLSHandshakeTimeout = nomadHandshakeTimeout
	}
	return &nomadTransport{next: next}, nil
}

// nomadTLS does not leave the files to nomad/api, which would wait for ever on a FIFO.
func nomadTLS(paths *nomadapi.TLSConfig) (*tls.Config, error) {
	if (paths.ClientCert == "") != (paths.ClientKey == "") {
		return nil, errors.New("a client certificate for Nomad needs its key; " +
			"set both tls_cert_file and tls_key_file, or NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY")
	}
	config, err := tlsconfig.Load(tlsconfig.Settings{
		CAFile: paths.CACert, CADir: paths.CAPath, CertFile: paths.ClientCert, KeyFile: paths.ClientKey,
		ServerName: paths.TLSServerName, SkipVerify: paths.Insecure,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot load the TLS files for Nomad: %w", err)
	}
	return config, nil
}
