package kubernetes

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/cordon"
	"github.com/whorl-agent/whorl/internal/publish"
)

var (
	errNoNode   = errors.New("the Node has been deleted")
	errTooLarge = errors.New("larger than the limit")
)

// refusedError is an answer other than success.
type refusedError struct {
	error
	code int
	// kind is the resource that the answer is about, if it names one.
	kind string
	// budget says which disruption budget holds an eviction back, if one does.
	budget string
	// byRole is set where no request of the kind would pass, whatever it holds.
	byRole bool
}

func (r refusedError) Unwrap() error { return r.error }

func isNotFound(err error, kind string) bool {
	refused, _ := errors.AsType[refusedError](err)
	return refused.code == http.StatusNotFound && refused.kind == kind
}

func isConflict(err error) bool {
	refused, _ := errors.AsType[refusedError](err)
	return refused.code == http.StatusConflict
}

func isMissingRight(err error) bool {
	_, missing := errors.AsType[cordon.MissingRight](err)
	return missing
}

func (c *apiClient) unexpected(wanted string) error {
	return fmt.Errorf("%s did not answer with %s; check that it is a Kubernetes API server", c.server.Host, wanted)
}

// unreachable leaves out the local port, which would make one fault read as many.
func (c *apiClient) unreachable(err error) error {
	if expired := publish.ExpiredCertificate(err, "the API server at "+c.server.Host); expired != nil {
		return expired
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		err = failed.Err
	} else if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	if failed, ok := errors.AsType[*net.DNSError](err); ok {
		err = fmt.Errorf("the name %s does not resolve", failed.Name)
	}
	return fmt.Errorf("cannot reach the API server at %s: %w", c.server.Host, err)
}

type statusCause struct{ Reason, Message string }

func (c *apiClient) refusal(response *http.Response, reply []byte, right string) error {
	var status struct {
		Message string
		Details struct {
			Kind   string
			Causes []statusCause
		}
	}
	_ = json.Unmarshal(reply, &status) // A proxy's page says nothing that the code does not.
	cause := fmt.Sprintf("%d %s from %s", response.StatusCode, http.StatusText(response.StatusCode), c.server.Host)
	detailed := cause
	if status.Message != "" {
		detailed = fmt.Sprintf("%s: %.500s", cause, publish.Redact(status.Message, c.access.config.BearerToken))
	}

	err := errors.New(detailed)
	says := func(words string) bool { return strings.Contains(status.Message, words) }
	switch code := response.StatusCode; {
	case code == http.StatusUnauthorized && c.access.plugin != nil:
		err = fmt.Errorf("%s; give the identity that %s logs in with access to the cluster", cause, c.access.plugin.argv[0])
	case code == http.StatusUnauthorized:
		err = fmt.Errorf("%s; renew the token or certificate of %s", cause, c.access.source)
	// A 403 also comes from the limits on a kubelet and from admission policies, which no role lifts.
	case code == http.StatusForbidden && says("only its own Node"):
		err = fmt.Errorf("%s; set node_name to that of the kubelet whose credentials these are", detailed)
	case code == http.StatusForbidden && says("not allowed to modify labels"):
		err = fmt.Errorf("%s; change label_domain, or give whorl credentials of its own", detailed)
	case code == http.StatusForbidden && says("not allowed to modify taints"):
		err = fmt.Errorf("%s; give whorl credentials of its own", detailed)
	case code == http.StatusForbidden && says(` resource "`):
		err = fmt.Errorf("%s; whorl needs %s", detailed, right)
	case code == http.StatusNotFound && status.Details.Kind == "nodes":
		return errNoNode
	case code == http.StatusNotFound && status.Details.Kind == "namespaces":
		err = fmt.Errorf("%s; create it, or set namespace", detailed)
	case code == http.StatusNotFound:
		err = fmt.Errorf("%s; check that it is a Kubernetes API server", cause)
	case code == http.StatusConflict, code == http.StatusUnprocessableEntity && says("metadata.uid"):
		err = fmt.Errorf("%s; %w, and will be read again", cause, publish.ErrConflict)
	case code == http.StatusTooManyRequests:
		err = fmt.Errorf("%s; the API server is busy, and whorl waits as long as it asks", cause)
	case code == http.StatusRequestEntityTooLarge, says("request is too large"), says("message larger than max"):
		err = fmt.Errorf("%s; the Node would be too large to store; narrow include", cause)
	}
	// A policy's refusal has the code 422 unless it asks for another.
	if response.StatusCode == http.StatusForbidden || response.StatusCode == http.StatusUnprocessableEntity && says("ValidatingAdmissionPolicy") {
		err = cordon.MissingRight{Err: err}
	}
	var budget string
	if at := slices.IndexFunc(status.Details.Causes, func(c statusCause) bool { return c.Reason == "DisruptionBudget" }); at >= 0 {
		budget = fmt.Sprintf("%.300s", cmp.Or(status.Details.Causes[at].Message, "a disruption budget protects it"))
	}
	return refusedError{
		error:  publish.WithRetryAfter(err, response.Header.Get("Retry-After")),
		code:   response.StatusCode,
		kind:   status.Details.Kind,
		byRole: response.StatusCode == http.StatusForbidden && says(` resource "`),
		budget: budget,
	}
}
