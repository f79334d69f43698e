package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// traffic is clients that never retry, so that every failure shows.
type traffic struct {
	answers atomic.Int64
	highest atomic.Uint64
	stop    func()
}

func (m *machine) startTraffic() *traffic {
	ctx, cancel := context.WithCancel(m.t.Context())
	var clients sync.WaitGroup
	tr := &traffic{stop: func() { cancel(); clients.Wait() }}
	m.t.Cleanup(tr.stop)
	for network, address := range map[string]string{"unix": m.path("run/whorl.sock"), "tcp": tcpAPI} {
		for _, path := range []string{"/v1/node", "/v1/node?wait=1m&index=", "/v1/health"} {
			for _, keepAlive := range []bool{true, false} {
				clients.Go(func() {
					for ctx.Err() == nil {
						if err := tr.useConnection(ctx, network, address, path, keepAlive); err != nil && ctx.Err() == nil {
							m.t.Errorf("%s %s: %v", network, path, err)
							return
						}
					}
				})
			}
		}
	}
	return tr
}

// useConnection uses one connection for as long as the server allows.
func (tr *traffic) useConnection(ctx context.Context, network, address, path string, keepAlive bool) error {
	conn, err := net.Dial(network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for reader := bufio.NewReader(conn); ; {
		floor, target := tr.highest.Load(), path
		if strings.HasSuffix(path, "=") {
			target += fmt.Sprint(floor)
		}
		fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n", target)
		response, err := http.ReadResponse(reader, nil)
		if err != nil {
			return err
		}
		body, err := io.ReadAll(response.Body)
		if _ = response.Body.Close(); err != nil || response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s %s: %w", response.Status, body, err)
		}
		if index, err := strconv.ParseUint(response.Header.Get("X-Whorl-Index"), 10, 64); err == nil {
			if index < floor {
				return fmt.Errorf("the index went from %d back to %d", floor, index)
			}
			tr.highest.CompareAndSwap(floor, index)
		}
		tr.answers.Add(1)
		if pauseBetweenRequests(ctx); response.Close || !keepAlive {
			return nil
		}
	}
}

func (tr *traffic) flows(t *testing.T) {
	t.Helper()
	from := tr.answers.Load()
	testenv.Eventually(t, "requests are answered", func() bool { return t.Failed() || tr.answers.Load() > from+20 })
}

// pauseBetweenRequests keeps a dozen clients from taking both cores.
func pauseBetweenRequests(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(2 * time.Millisecond):
	}
}
