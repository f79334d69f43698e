package agent

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type stuckPublisher struct {
	controller
	release chan struct{}
}

func (s stuckPublisher) statuses() map[string]client.PublisherStatus {
	<-s.release
	return map[string]client.PublisherStatus{}
}

func TestHealthFailsWhileALoopIsStuck(t *testing.T) {
	a, err := New(Options{ConfigPaths: []string{t.TempDir()}, LogOutput: io.Discard})
	testenv.Must(t, err)
	testenv.Must(t, a.alive(t.Context()))

	a.reloadBegan.Store(new(time.Now().Add(-2 * reloadLimit)))
	if err := a.alive(t.Context()); err == nil || !strings.Contains(err.Error(), "a reload has been stuck") {
		t.Errorf("with a stuck reload: %v", err)
	}
	a.reloadBegan.Store(nil)

	stuck := stuckPublisher{release: make(chan struct{})}
	a.controllers.Store(&controllers{all: []controller{stuck}})
	a.pings.Limit = 200 * time.Millisecond
	testenv.Eventually(t, "the stuck loop is named", func() bool {
		err := a.alive(t.Context())
		return err != nil && strings.Contains(err.Error(), "publishing has been stuck")
	})
	close(stuck.release)
	testenv.Eventually(t, "the agent is alive again", func() bool { return a.alive(t.Context()) == nil })
}
