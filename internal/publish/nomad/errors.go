package nomad

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/internal/cordon"
	"github.com/whorl-agent/whorl/internal/publish"
)

// nomadFailure words a failed request. The text holds no token, and nothing that
// differs between attempts, such as a source port, so an outage is logged once.
type nomadFailure struct {
	need
	address, token, tokenFile string
	retryAfter                string // the reply's header
}

func (f nomadFailure) explain(err error) error {
	if reply, ok := errors.AsType[nomadapi.UnexpectedResponseError](err); ok {
		return f.refused(reply)
	}
	if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("the reply from %s is larger than the limit of %d MiB; check that this is the address of the Nomad client", f.address, large.Limit>>20)
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		return f.unanswered(request.Err)
	}
	if _, ok := errors.AsType[net.Error](err); ok || errors.Is(err, context.Canceled) {
		return f.unanswered(err)
	}
	return fmt.Errorf("the reply from %s is not %s; check that this is the address of the Nomad client", f.address, f.reply)
}

// hasStatus looks at an error of nomad/api, before it is explained.
func hasStatus(err error, code int) bool {
	reply, ok := errors.AsType[nomadapi.UnexpectedResponseError](err)
	return ok && reply.StatusCode() == code
}

func (f nomadFailure) refused(reply nomadapi.UnexpectedResponseError) error {
	status := strings.TrimSpace(fmt.Sprint(reply.StatusCode(), " ", http.StatusText(reply.StatusCode())))
	answer := fmt.Sprintf("%s from Nomad at %s", status, f.address)
	body, tokenSource := reply.Body(), cmp.Or(f.tokenFile, "NOMAD_TOKEN")
	switch code := reply.StatusCode(); {
	// Nomad answers these two with 500.
	case strings.Contains(body, "ACL token expired"):
		return fmt.Errorf("%s; the ACL token in %s has expired, so replace it", answer, tokenSource)
	case strings.Contains(body, "failed to parse signed token"):
		return fmt.Errorf("%s; %s must hold an ACL token's secret ID and nothing else", answer, tokenSource)
	case code == http.StatusForbidden && f.token == "":
		return cordon.MissingRight{Err: fmt.Errorf("%s; set token_file or NOMAD_TOKEN to an ACL token with %s", answer, f.right)}
	case code == http.StatusForbidden:
		return cordon.MissingRight{Err: fmt.Errorf("%s; the ACL token in %s must be valid and needs %s", answer, tokenSource, f.right)}
	case code == http.StatusTooManyRequests:
		err := fmt.Errorf("%s; whorl will try again, and if this lasts, raise Nomad's limits.http_max_conns_per_client", answer)
		return publish.WithRetryAfter(err, f.retryAfter)
	case strings.Contains(body, "HTTPS server"):
		return fmt.Errorf("%s, which speaks TLS; write https:// in address or NOMAD_ADDR", answer)
	}
	return fmt.Errorf("%s: %.200q; check that a Nomad client listens there, and see its log", answer, publish.Redact(body, f.token))
}

func (f nomadFailure) unanswered(err error) error {
	if errors.Is(err, context.Canceled) {
		return err
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return fmt.Errorf("no answer in time from Nomad at %s; check that it is not stuck or overloaded", f.address)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return fmt.Errorf("no TLS at %s; write http:// in address or NOMAD_ADDR, or turn on Nomad's tls.http", f.address)
	}
	if expired := publish.ExpiredCertificate(err, "Nomad at "+f.address); expired != nil {
		return expired
	}
	if check, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("cannot trust Nomad at %s: %w; check tls_ca_file and tls_server_name", f.address, check.Err)
	}

	advice := "check that it runs, and address or NOMAD_ADDR"
	if operation, ok := errors.AsType[*net.OpError](err); ok {
		if err = operation.Err; operation.Op == "remote error" {
			advice = "check tls_cert_file and tls_key_file"
		}
	}
	cause := publish.Redact(err.Error(), f.token)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		cause = "it closed the connection"
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		cause = errno.Error()
	} else if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		cause = "cannot look up " + lookup.Name
	}
	return fmt.Errorf("cannot reach Nomad at %s: %s; %s", f.address, cause, advice)
}
