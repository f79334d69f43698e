package publish

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/internal/reconcile"
)

// WithRetryAfter adds the wait that a Retry-After header asks for, in seconds or as a date.
func WithRetryAfter(err error, header string) error {
	var wait time.Duration
	if seconds, bad := strconv.ParseUint(header, 10, 31); bad == nil {
		wait = time.Duration(seconds) * time.Second
	} else if at, bad := http.ParseTime(header); bad == nil {
		wait = time.Until(at)
	}
	if wait <= 0 {
		return err
	}
	return reconcile.RetryAfter{Err: err, Wait: wait}
}

// ExpiredCertificate is nil for any other fault. Go's own text holds the time of
// day, so it would be logged at every retry.
func ExpiredCertificate(err error, server string) error {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return fmt.Errorf("the certificate of %s has expired or is not valid yet; renew it, or set the clock", server)
	}
	return nil
}

// Redact guards against a proxy that quotes the request in its reply.
func Redact(text, token string) string {
	if token == "" {
		return text
	}
	return strings.ReplaceAll(text, token, "(token)")
}
