package httpapi

import (
	"bytes"
	"context"
	"crypto/subtle"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/tlsconfig"
	"github.com/whorl-agent/whorl/internal/unixsock"
)

// Security guards the TCP listener.
type Security struct {
	token []byte
	tls   *tls.Config
}

// LoadSecurity reads the files that the api block names.
func LoadSecurity(settings setting.API) (*Security, error) {
	security := &Security{}
	if settings.TokenFile != "" {
		token, err := files.Bounded(context.Background(), settings.TokenFile, func() (string, error) { return files.ReadSecret(settings.TokenFile) })
		if err != nil {
			return nil, fmt.Errorf("api.token_file: %w", err)
		}
		security.token = []byte(token)
	}
	if settings.TLSCertFile != "" {
		var err error
		security.tls, err = files.Bounded(context.Background(), settings.TLSCertFile+" or "+settings.TLSKeyFile, func() (*tls.Config, error) {
			return tlsconfig.Load(tlsconfig.Settings{CertFile: settings.TLSCertFile, KeyFile: settings.TLSKeyFile})
		})
		if err != nil {
			return nil, fmt.Errorf("api TLS: %w", err)
		}
	}
	return security, nil
}

// SetSecurity must come before Serve on a TCP listener. A later call applies to
// new requests and connections.
func (s *Server) SetSecurity(security *Security) { s.security.Store(security) }

// maybeTLS decides for each connection, so that a reload can change the answer.
type maybeTLS struct {
	net.Listener
	security *atomic.Pointer[Security]
}

func (l maybeTLS) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if settings := l.security.Load().tls; err == nil && settings != nil {
		conn = tls.Server(conn, settings)
	}
	return conn, err
}

type caller int

const (
	remoteReader caller = iota
	localReader
	owner
)

type callerKey struct{}

func withCaller(ctx context.Context, conn net.Conn) context.Context {
	who := remoteReader
	if local, isLocal := conn.(*net.UnixConn); isLocal {
		who = localReader
		if peer, err := unixsock.Peer(local); err == nil && (peer.Uid == 0 || int(peer.Uid) == os.Geteuid()) {
			who = owner
		}
	}
	return context.WithValue(ctx, callerKey{}, who)
}

// guard checks the request's method, so that it also covers routes that are added later.
func (s *Server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, _ := r.Context().Value(callerKey{}).(caller)
		reads := r.Method == http.MethodGet || r.Method == http.MethodHead
		switch {
		case who == remoteReader && !s.security.Load().admits(r):
			w.Header().Set("WWW-Authenticate", "Bearer")
			refuse(w, http.StatusUnauthorized, "the token is missing or wrong; send the content of api.token_file as a bearer token (WHORL_TOKEN)")
		case who == remoteReader && s.security.Load().token == nil && !namesThisMachine(r.Host):
			refuse(w, http.StatusForbidden, "without a token, address the agent as localhost or by its IP address")
		case who == remoteReader && !reads:
			refuse(w, http.StatusForbidden, "the TCP listener is read-only; use the Unix socket")
		case who == localReader && !reads:
			refuse(w, http.StatusForbidden, "a change needs root or the agent's own user")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (s *Security) admits(r *http.Request) bool {
	if s.token == nil {
		return true
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(bytes.TrimSpace([]byte(token)), s.token) == 1
}

// namesThisMachine keeps out a web page whose own name has been pointed at loopback.
func namesThisMachine(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	return strings.EqualFold(name, "localhost") || net.ParseIP(name) != nil
}
