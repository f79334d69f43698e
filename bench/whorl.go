package main

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
)

const (
	defaults = ""
	// signalsOnly turns watching off, so that a row about SIGHUP measures only SIGHUP.
	signalsOnly = "watch { enabled = false }"
)

type whorl struct {
	*process
	socket  string
	api     *api.Client
	startup time.Duration
	readers []*reader
}

// startWhorl returns an agent that has complete facts, and one reader of them.
// A name that the site has seen before reuses that agent's state.
func (b *bench) startWhorl(s *site, name, settings string) (*whorl, error) {
	return startAgent(s, name, settings, b.whorl, "agent")
}

// startAgent is [bench.startWhorl] for any command that takes whorl's -config.
func startAgent(s *site, name, settings string, command ...string) (*whorl, error) {
	dir := filepath.Join(s.dir, name)
	config, err := s.whorlConfig(dir, settings)
	if err != nil {
		return nil, err
	}
	return startServer(dir+"/run/whorl.sock", networkReady("net1"), append(command, "-config", config))
}

func startServer(socket string, ready fact, command []string) (*whorl, error) {
	w := &whorl{socket: socket}
	var err error
	if w.api, err = api.New(api.Config{Address: "unix://" + w.socket}); err != nil {
		return nil, err
	}
	if w.process, err = launch(command[0], command[1:]...); err != nil {
		return nil, err
	}
	if err := w.until(func() error { return w.checkComplete(ready) }); err != nil {
		return nil, err
	}
	w.startup = time.Since(w.began)
	return w, w.addReaders(1)
}

// checkComplete refuses facts that were only remembered from the last run.
func (w *whorl) checkComplete(want fact) error {
	node, err := w.node()
	if err != nil {
		return err
	}
	for name, status := range node.Fingerprinters {
		if status.State == client.StateStale {
			return fmt.Errorf("fingerprinter %s is stale", name)
		}
	}
	if got := node.Attributes[want.key]; got != want.value {
		return fmt.Errorf("%s is %q, not %q", want.key, got, want.value)
	}
	return nil
}

func (w *whorl) node() (*client.Node, error) {
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	return w.api.Node(ctx)
}

func (w *whorl) addReaders(count int) error {
	for range count {
		r, err := newReader(w.socket)
		if err != nil {
			return err
		}
		w.readers = append(w.readers, r)
	}
	return nil
}

// withPrefix returns the same agent with one other reader, which asks only for the facts with a prefix.
func (w *whorl) withPrefix(prefix string) (*whorl, error) {
	r, err := newReader(w.socket)
	if err != nil {
		return nil, err
	}
	r.query = "&prefix=" + url.QueryEscape(prefix)
	narrow := *w
	narrow.readers = []*reader{r}
	return &narrow, nil
}

// timeChange returns the time from the start of a change until every reader,
// blocked beforehand, has a fact.
func (w *whorl) timeChange(want fact, change func() error) (time.Duration, error) {
	node, err := w.node()
	if err != nil {
		return 0, err
	}
	if node.Attributes[want.key] == want.value {
		return 0, fmt.Errorf("%s is %s before the change", want.key, want.value)
	}
	for _, r := range w.readers {
		if err := r.block(fmt.Sprint(node.Index)); err != nil {
			return 0, w.explain(err)
		}
	}
	time.Sleep(changeGap)

	began := time.Now()
	if err := change(); err != nil {
		return 0, err
	}
	for _, r := range w.readers {
		if err := r.await(want); err != nil {
			return 0, w.explain(fmt.Errorf("waiting for %s to be %s: %w", want.key, want.value, err))
		}
	}
	return time.Since(began), nil
}

// turn is a timing that ends once the agent is idle, so that it does not slow the next agent.
func (w *whorl) turn(s *site, change siteChange) timing {
	return func() (time.Duration, error) {
		took, err := change(w, s)
		if err != nil {
			return 0, err
		}
		return took, w.settle()
	}
}

func (w *whorl) close() {
	w.kill()
	w.api.Close()
	w.closeReaders()
}

func (w *whorl) closeReaders() {
	for _, r := range w.readers {
		_ = r.conn.Close()
	}
}
