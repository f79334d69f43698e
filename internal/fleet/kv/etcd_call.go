package kv

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/whorl-agent/whorl/internal/retry"
)

// callTimeout outlasts an election, which takes a second or two.
const callTimeout = 5 * time.Second

// repetition says whether a request may be sent again when it may already have taken effect.
type repetition bool

const (
	repeatable repetition = true
	once       repetition = false
)

// call makes one request, signed in and within callTimeout, and explains its failure.
func call[T any](ctx context.Context, l *link, repeat repetition, request func(context.Context, *grpc.ClientConn) (T, error)) (T, error) {
	var reply T
	conn, err := l.connection(ctx)
	if err != nil {
		return reply, err
	}
	bounded, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), callTimeout)
	defer cancel()
	err = retry.Do(bounded, retry.Backoff{First: 20 * time.Millisecond, Max: 500 * time.Millisecond}, func() error {
		signed, token, err := conn.signIn(bounded)
		sent := err == nil
		if sent {
			reply, err = request(signed, conn.ActiveConnection())
		}
		switch {
		case err == nil:
			return nil
		// A cluster that was restored from a snapshot does not refuse an old token, but hangs on it.
		case sent && conn.username != "" && (errorContains(err, "invalid auth token", "is old", "user name is empty") || status.Code(err) == codes.DeadlineExceeded):
			conn.signOut(token)
			return err
		case conn.ActiveConnection().GetState() == connectivity.TransientFailure: // no endpoint is left to try
		// A learner, or a member with no leader, refuses before it acts. The next try goes to another.
		case errorContains(err, "no leader", "for learner"), status.Code(err) == codes.Unavailable && (repeat == repeatable || !sent):
			return err
		}
		return retry.Permanent(err)
	})
	if err != nil {
		return reply, l.explain(ctx, err)
	}
	return reply, nil
}

// errorContains matches the text, as etcd's own client does: the codes vary between releases.
func errorContains(err error, phrases ...string) bool {
	for _, phrase := range phrases {
		if strings.Contains(err.Error(), phrase) {
			return true
		}
	}
	return false
}

// explain gives a failure the same text for as long as its cause lasts, so that it is
// logged once. gRPC's own text names whichever endpoint and port failed last.
func (l *link) explain(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	if errors.Is(rpctypes.Error(err), rpctypes.ErrLeaseNotFound) {
		return ErrLeaseExpired
	}
	if unread := l.unreadFiles(); unread != nil {
		return unread
	}
	return fmt.Errorf("etcd at %s %s", strings.Join(l.settings.Endpoints, ","), l.cause(err))
}

func (l *link) cause(err error) string {
	switch code := status.Code(err); {
	case errorContains(err, "authentication failed"):
		return fmt.Sprintf("refused the password of %q; check fleet.username and %s", l.settings.Username, l.settings.PasswordFile)
	case errorContains(err, "user name is empty"):
		return "asks for a password; set fleet.username and fleet.password_file"
	case errorContains(err, "permission denied") && code != codes.Unavailable:
		return fmt.Sprintf("denies access; grant this user's role readwrite on the prefix %s/", l.settings.Prefix)
	case errorContains(err, "no leader"):
		return "has no leader; bring most of its members back"
	case errorContains(err, "for learner"):
		return "is a learner; promote it, or add the voting members to fleet.endpoints"
	case errorContains(err, "database space exceeded"):
		return "is out of space; compact and defragment it, then disarm its alarm"
	case errorContains(err, "has been compacted"):
		return "compacted its history in the middle of a read; try again"
	case errorContains(err, "request is too large", "larger than max"):
		return "refused a write as too large; write less, or raise its --max-request-bytes"
	case errorContains(err, "x509: certificate signed by unknown authority"):
		return "has a certificate from an unknown authority; set fleet.tls_ca_file to that CA's"
	case errorContains(err, "x509: certificate has expired"):
		return "has a certificate that is expired or not yet valid; renew it, or check this machine's clock"
	case errorContains(err, "x509:"):
		return "has a certificate that is not valid for this address; use a name that it lists in fleet.endpoints"
	case errorContains(err, "remote error: tls:"):
		return "refused this node's TLS certificate, or the lack of one; check fleet.tls_cert_file and fleet.tls_key_file"
	case errorContains(err, "handshake failed", "server preface", "broken pipe") && !errorContains(err, "deadline exceeded", "timeout"):
		return "hung up while connecting; check http or https in fleet.endpoints, and fleet.tls_cert_file"
	case errorContains(err, "missing port"):
		return "lacks a port; add one in fleet.endpoints, such as :2379"
	case errorContains(err, "no such host"):
		return "has a name that does not resolve; check fleet.endpoints"
	case errorContains(err, "connection refused"):
		return "refuses connections; start it, or check fleet.endpoints"
	case code == codes.Unavailable, code == codes.DeadlineExceeded, code == codes.Canceled:
		return "does not answer; check its health and the network"
	}
	return "refused a request: " + status.Convert(err).Message()
}
