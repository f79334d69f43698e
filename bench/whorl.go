package main

import (
	"context"
	"errors"
	"fmt"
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
	dir := filepath.Join(s.dir, name)
	config, err := s.config(dir, fmt.Sprintf("state_dir = %q\nrun_dir = %q\n%s", dir+"/state", dir+"/run", settings))
	if err != nil {
		return nil, err
	}
	w := &whorl{socket: dir + "/run/whorl.sock"}
	if w.api, err = api.New(api.Config{Address: "unix://" + w.socket}); err != nil {
		return nil, err
	}
	if w.process, err = launch(b.whorl, "agent", "-config", config); err != nil {
		return nil, err
	}
	if err := w.until(w.checkComplete); err != nil {
		return nil, err
	}
	w.startup = time.Since(w.began)
	return w, w.addReaders(1)
}

// checkComplete refuses facts that were only remembered from the last run.
func (w *whorl) checkComplete() error {
	node, err := w.node()
	if err != nil {
		return err
	}
	for name, status := range node.Fingerprinters {
		if status.State == client.StateStale {
			return fmt.Errorf("fingerprinter %s is stale", name)
		}
	}
	if ready := networkReady("net1"); node.Attributes[ready.key] != ready.value {
		return errors.New("network net1 is not ready")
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

func (w *whorl) close() {
	w.kill()
	w.api.Close()
	for _, r := range w.readers {
		_ = r.conn.Close()
	}
}
