// Package probe checks whether a service is ready.
package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/subprocess"
	"github.com/whorl-agent/whorl/internal/unixsock"
)

// Timeout bounds one check.
const Timeout = 3 * time.Second

// Probe has the fields of config.Probe, and converts from it. With none set it
// always passes.
type Probe struct {
	Command []string
	Socket  string
	TCP     string
	HTTP    string
}

// Check returns nil if the command exits 0, the socket accepts a connection, or
// the URL answers 2xx or 3xx. "nvidia-imex-ctl -q" must also print READY.
func (p Probe) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, Timeout, fmt.Errorf("no answer within %s", Timeout))
	defer cancel()
	return p.Run(ctx)
}

// Run is [Probe.Check] with no limit but that of ctx.
func (p Probe) Run(ctx context.Context) error {
	var what string
	var conn net.Conn
	var err error
	switch {
	case len(p.Command) > 0:
		what = p.Command[0]
		var output subprocess.Output
		if output, err = subprocess.Run(ctx, subprocess.Command{Argv: p.Command}); err == nil && isIMEXQuery(p.Command) {
			err = checkIMEXState(output.Stdout)
		}
	case p.Socket != "":
		what = p.Socket
		if conn, err = unixsock.Dial(ctx, p.Socket); errors.Is(err, files.ErrHung) {
			return err // it names the path
		}
	case p.TCP != "":
		what = p.TCP
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", p.TCP)
	case p.HTTP != "":
		what, err = get(ctx, p.HTTP)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, rootCause(err))
	}
	if conn != nil {
		_ = conn.Close()
	}
	return nil
}

// get returns the URL as it may be shown: a password or a query could be secret.
func get(ctx context.Context, address string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return "the URL", err
	}
	shown := request.URL.Scheme + "://" + request.URL.Host + request.URL.Path
	// No proxy and no redirect: only the address in the config is contacted.
	client := http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return shown, err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return shown, fmt.Errorf("status %d", response.StatusCode)
	}
	return shown, nil
}

// rootCause drops wrappers that name a local port, which differs on every check.
func rootCause(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		err = failed.Err
	}
	if failed, ok := errors.AsType[*os.SyscallError](err); ok {
		err = failed.Err
	}
	return err
}
