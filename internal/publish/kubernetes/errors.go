package kubernetes

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/whorl-agent/whorl/internal/publish"
)

// unreachable leaves out the local port, which would make one fault read as many.
func (c *nodeClient) unreachable(err error) error {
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

func (c *nodeClient) refusal(response *http.Response, reply []byte) error {
	var status struct {
		Message string
		Details struct{ Kind string }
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
	case code == http.StatusUnauthorized:
		err = fmt.Errorf("%s; renew the token or certificate of %s", cause, c.access.source)
	// A 403 also comes from the limits on a kubelet and from admission policies, which no role lifts.
	case code == http.StatusForbidden && says("only its own Node"):
		err = fmt.Errorf("%s; set node_name to that of the kubelet whose credentials these are", detailed)
	case code == http.StatusForbidden && says("not allowed to modify labels"):
		err = fmt.Errorf("%s; change label_domain, or give whorl credentials of its own", detailed)
	case code == http.StatusForbidden && says(`resource "nodes"`):
		err = fmt.Errorf(`%s; whorl needs the verbs "get" and "patch" on "nodes"`, detailed)
	case code == http.StatusNotFound && status.Details.Kind == "nodes":
		return errNoNode
	case code == http.StatusNotFound:
		err = fmt.Errorf("%s; check that it is a Kubernetes API server", cause)
	case code == http.StatusConflict, code == http.StatusUnprocessableEntity && says("metadata.uid"):
		err = fmt.Errorf("%s; the Node changed while whorl was writing, and will be read again", cause)
	case code == http.StatusTooManyRequests:
		err = fmt.Errorf("%s; the API server is busy, and whorl waits as long as it asks", cause)
	case code == http.StatusRequestEntityTooLarge, says("request is too large"), says("message larger than max"):
		err = fmt.Errorf("%s; the Node would be too large to store; narrow include", cause)
	}
	return publish.WithRetryAfter(err, response.Header.Get("Retry-After"))
}
