package api

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"
)

// Daemon is how a daemon is doing.
type Daemon struct {
	Name string `json:"name"`
	// State is running, starting, stopped, failed or missing.
	State  string `json:"state"`
	Reason string `json:"reason"`
	// Invocation differs for every start, and is empty while there is no process.
	Invocation string    `json:"invocation"`
	Started    time.Time `json:"started,omitzero"`
}

// DaemonUpdate is one line of the reply to ensure, restart or stop. The last has
// the Daemon, and an Error if the request failed.
type DaemonUpdate struct {
	Progress string  `json:"progress,omitempty"`
	Daemon   *Daemon `json:"daemon,omitempty"`
	Error    string  `json:"error,omitempty"`
}

// Daemons returns every configured daemon, in name order.
func (c *Client) Daemons(ctx context.Context) ([]Daemon, error) {
	return call[[]Daemon](ctx, c, http.MethodGet, "/v1/daemons")
}

// Daemon returns one daemon.
func (c *Client) Daemon(ctx context.Context, name string) (Daemon, error) {
	return call[Daemon](ctx, c, http.MethodGet, "/v1/daemons/"+url.PathEscape(name))
}

// EnsureDaemon returns when the daemon runs and is ready. Progress may be nil. If
// the daemon itself fails, its state comes with the error.
func (c *Client) EnsureDaemon(ctx context.Context, name string, progress func(string)) (Daemon, error) {
	return c.changeDaemon(ctx, name, "ensure", progress)
}

// RestartDaemon is like [Client.EnsureDaemon], but waits for a new process.
func (c *Client) RestartDaemon(ctx context.Context, name string, progress func(string)) (Daemon, error) {
	return c.changeDaemon(ctx, name, "restart", progress)
}

// StopDaemon is like [Client.EnsureDaemon], but waits until the process is gone.
func (c *Client) StopDaemon(ctx context.Context, name string, progress func(string)) (Daemon, error) {
	return c.changeDaemon(ctx, name, "stop", progress)
}

func (c *Client) changeDaemon(ctx context.Context, name, verb string, progress func(string)) (Daemon, error) {
	response, err := c.send(ctx, http.MethodPost, "/v1/daemons/"+url.PathEscape(name)+"/"+verb, nil)
	if err != nil {
		return Daemon{}, err
	}
	defer response.Body.Close()
	for messages := newStream(response.Body); ; {
		var update DaemonUpdate
		switch err := next(messages, &update); {
		case err != nil:
			return Daemon{}, c.unreachable(ctx, err)
		case update.Daemon != nil && update.Error != "":
			return *update.Daemon, errors.New(update.Error)
		case update.Daemon != nil:
			return *update.Daemon, nil
		case progress != nil:
			progress(update.Progress)
		}
	}
}
