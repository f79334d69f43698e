package kv

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/metadata"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/tlsconfig"
)

const (
	// pingEvery is the least that gRPC allows. With callTimeout, it is how long a watch
	// can sit on a dead connection.
	pingEvery = 10 * time.Second
	// maxRedialDelay replaces gRPC's two minutes, which would outlast a lease.
	maxRedialDelay = 3 * time.Second
	// rereadTimeout is all that files on a hung mount can cost a request, which may renew a lease of 2 s.
	rereadTimeout = 250 * time.Millisecond
)

// link keeps a connection that matches what the TLS and password files hold now.
type link struct {
	settings setting.Fleet
	guard    files.Guard

	mu      sync.Mutex
	current *connection
	unread  error // why the files were no use when last read
	closed  bool
}

// secrets is the content of the files.
type secrets struct {
	tls      tlsconfig.PEM
	password string
}

type connection struct {
	*clientv3.Client
	secrets  secrets
	username string

	mu       sync.Mutex // held while signing in, which costs etcd a bcrypt hash
	signedIn bool
	token    string
}

// connection reads the files each time, which costs far less than a request. While they are
// broken, as in the middle of a rotation, or do not answer, the last connection stays in use.
func (l *link) connection(ctx context.Context) (*connection, error) {
	l.mu.Lock()
	connected := l.current != nil
	l.mu.Unlock()
	if connected {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, rereadTimeout)
		defer cancel()
	}
	// A read that comes late still counts, since refresh itself stores what it found.
	err := l.guard.Do(ctx, secretPaths(l.settings), l.refresh)

	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(err, files.ErrHung) {
		err = fmt.Errorf("the fleet's TLS or password file %w", err)
		l.unread = err
	}
	switch {
	case l.closed:
		return nil, errors.New("the connection to etcd is closed")
	case l.current == nil:
		return nil, err
	}
	return l.current, nil
}

func secretPaths(s setting.Fleet) string {
	paths := []string{s.TLSCAFile, s.TLSCertFile, s.TLSKeyFile, s.PasswordFile}
	return strings.Join(slices.DeleteFunc(paths, func(path string) bool { return path == "" }), " or ")
}

func (l *link) unreadFiles() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unread
}

func (l *link) refresh() error {
	now, err := readSecrets(l.settings)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && !l.closed && (l.current == nil || l.current.secrets != now) {
		err = l.connect(now)
	}
	l.unread = err
	return err
}

// connect needs the lock held. It does not wait for etcd.
func (l *link) connect(now secrets) error {
	security, err := now.tls.Config() // the client ignores it for http endpoints
	if err != nil {
		return fmt.Errorf("fleet TLS: %w", err)
	}
	redial := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 2, Jitter: 0.2, MaxDelay: maxRedialDelay}
	client, err := clientv3.New(clientv3.Config{
		Endpoints: l.settings.Endpoints, TLS: security, Logger: zap.NewNop(),
		DialKeepAliveTime: pingEvery, DialKeepAliveTimeout: callTimeout, MaxUnaryRetries: 1,
		DialOptions: []grpc.DialOption{
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: callTimeout}),
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		},
	})
	if err != nil {
		return fmt.Errorf("fleet.endpoints: %w", err)
	}
	l.disconnect()
	l.current = &connection{Client: client, secrets: now, username: l.settings.Username}
	return nil
}

func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.disconnect()
}

func (l *link) disconnect() {
	if l.current != nil {
		_ = l.current.Close()
		l.current = nil
	}
}

func readSecrets(settings setting.Fleet) (s secrets, err error) {
	if s.tls, err = tlsconfig.Read(tlsconfig.Settings{CAFile: settings.TLSCAFile, CertFile: settings.TLSCertFile, KeyFile: settings.TLSKeyFile}); err != nil {
		return s, fmt.Errorf("fleet TLS: %w", err)
	}
	if settings.PasswordFile != "" {
		if s.password, err = files.ReadSecret(settings.PasswordFile); err != nil {
			return s, fmt.Errorf("fleet.password_file: %w", err)
		}
	}
	return s, nil
}

// signIn adds a token to ctx. The client's own sign-in sends the expired token along
// when it asks for the next, which etcd 3.4 refuses.
func (c *connection) signIn(ctx context.Context) (context.Context, string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.username != "" && !c.signedIn {
		reply, err := pb.NewAuthClient(c.ActiveConnection()).Authenticate(ctx, &pb.AuthenticateRequest{Name: c.username, Password: c.secrets.password})
		if err != nil && !errors.Is(rpctypes.Error(err), rpctypes.ErrAuthNotEnabled) {
			return ctx, "", err
		}
		c.signedIn, c.token = true, reply.GetToken()
	}
	if c.token == "" {
		return ctx, "", nil
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, c.token), c.token, nil
}

// signOut drops a token, unless another request has replaced it already.
func (c *connection) signOut(token string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.token == token {
		c.signedIn = false
	}
}
