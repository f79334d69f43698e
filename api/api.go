// Package api is a client of a whorl agent's HTTP API.
package api

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/internal/tlsconfig"
	"github.com/whorl-agent/whorl/internal/unixsock"
)

// ErrUnreachable is wrapped by the error of a request that got no whole reply.
var ErrUnreachable = errors.New("cannot reach the agent")

// Error is the agent's refusal of a request.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Config says where an agent is.
type Config struct {
	// Address is unix:///path, http://host:port or https://host:port.
	Address string
	// Token is for a TCP listener that has a token_file.
	Token string
	// TLS is nil to trust the system's CAs.
	TLS *tls.Config
}

// Client talks to one agent. It is safe for concurrent use.
type Client struct {
	config   Config
	base     string
	http     *http.Client
	maxReply int64
	prefixes []string
}

// New checks the address, but does not connect.
func New(config Config) (*Client, error) {
	if config.TLS == nil {
		config.TLS, _ = tlsconfig.Load(tlsconfig.Settings{}) // with no file to read, it cannot fail
	}
	dialer := &net.Dialer{Timeout: 5 * time.Second}
	transport := &http.Transport{DialContext: dialer.DialContext, TLSClientConfig: config.TLS, IdleConnTimeout: 30 * time.Second}
	c := &Client{config: config, http: &http.Client{Transport: transport}, maxReply: maxReply}

	if path, ok := strings.CutPrefix(config.Address, "unix://"); ok && path != "" {
		c.base = "http://whorl"
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return unixsock.Dial(ctx, path)
		}
		return c, nil
	}
	parsed, err := url.Parse(config.Address)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, fmt.Errorf("address %q is not unix:///path, http://host:port or https://host:port", config.Address)
	}
	c.base = strings.TrimSuffix(config.Address, "/")
	return c, nil
}

// Close drops the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

func call[T any](ctx context.Context, c *Client, method, path string) (T, error) {
	return exchange[T](ctx, c, method, path, nil)
}

func post[T, R any](ctx context.Context, c *Client, path string, request R) (T, error) {
	body, _ := json.Marshal(request) // requests hold only strings and booleans
	return exchange[T](ctx, c, http.MethodPost, path, bytes.NewReader(body))
}

func exchange[T any](ctx context.Context, c *Client, method, path string, request io.Reader) (T, error) {
	var reply T
	response, err := c.send(ctx, method, path, request)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, c.maxReply))
	if err != nil {
		return reply, c.unreachable(ctx, err)
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply, fmt.Errorf("%s does not answer like a whorl agent: %w", c.config.Address, err)
	}
	return reply, nil
}

func (c *Client) send(ctx context.Context, method, path string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, body)
	if err != nil {
		return nil, err
	}
	if c.config.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.config.Token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusUnprocessableEntity {
		return response, nil
	}
	defer response.Body.Close()
	refusal := &Error{Status: response.StatusCode}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(refusal) != nil || refusal.Message == "" {
		refusal.Message = fmt.Sprintf("%s answered %s", c.config.Address, response.Status)
	}
	return nil, refusal
}

func (c *Client) unreachable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("the reply from %s is larger than the limit of %d MiB; check that a whorl agent listens there", c.config.Address, large.Limit>>20)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		err = failed.Err
	}
	return fmt.Errorf("%w at %s: %w", ErrUnreachable, c.config.Address, err)
}
