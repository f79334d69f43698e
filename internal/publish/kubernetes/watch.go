package kubernetes

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"net/url"
	"reflect"
	"strconv"
	"sync"
	"time"

	"github.com/whorl-agent/whorl/internal/cordon"
	"github.com/whorl-agent/whorl/internal/reconcile"
	"github.com/whorl-agent/whorl/internal/retry"
)

// minWatch is the least time after which a watch is renewed, with new credentials.
const minWatch = 5 * time.Minute

// nodeWatch is the one watch of the Node, for the labels and the cordons.
type nodeWatch struct {
	mu      sync.Mutex
	node    *nodeObject // the newest; nil while there is no watch
	right   error       // of a watch that is forbidden
	changed reconcile.Notifier
}

func (w *nodeWatch) run(ctx context.Context, settings block) {
	client := newNodeClient(settings)
	defer client.Close()
	client.watch(ctx, func(node *nodeObject) { w.set(node, nil) }, func(err error) { w.set(nil, err) })
}

func (w *nodeWatch) set(node *nodeObject, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// Any other fault also shows in the reads.
	if err == nil || isMissingRight(err) {
		w.right = err
	}
	if node != w.node {
		w.node = node
		w.changed.Broadcast()
	}
}

func (w *nodeWatch) newest() (*nodeObject, <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.node, w.changed.Wait()
}

func (w *nodeWatch) missingRight() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.right
}

// follow hands over the newest Node after each change, or nil when the watch is lost, until ctx ends.
func (w *nodeWatch) follow(ctx context.Context, saw func(*nodeObject)) {
	for last := (*nodeObject)(nil); ; {
		node, changed := w.newest()
		if node != last {
			last = node
			saw(node)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// Watch leaves out what a cordon does not depend on, such as heartbeats and labels.
func (s *scheduler) Watch(ctx context.Context, changed func()) {
	var last cordon.Node
	s.watch.follow(ctx, func(node *nodeObject) {
		if node == nil {
			return
		}
		if described := s.describe(node); !reflect.DeepEqual(described, last) {
			last = described
			changed()
		}
	})
}

// watch hands over the Node as it is and after each change, until ctx ends. A deleted Node is empty.
func (c *nodeClient) watch(ctx context.Context, saw func(*nodeObject), failed func(error)) {
	backoff := retry.Backoff{First: time.Second, Max: time.Minute}
	for {
		began := time.Now()
		err := c.watchOnce(ctx, saw)
		if err != nil {
			failed(err)
		}
		if time.Since(began) > backoff.Max {
			backoff.Reset()
		}
		asked, _ := errors.AsType[reconcile.RetryAfter](err)
		if !retry.Sleep(ctx, max(backoff.Next(), min(asked.Wait, minWatch))) {
			return
		}
	}
}

// watchOnce names no resourceVersion, so the server starts with the Node as it is.
func (c *nodeClient) watchOnce(ctx context.Context, saw func(*nodeObject)) error {
	if err := c.connect(); err != nil {
		return err
	}
	limit := minWatch + rand.N(minWatch)
	ctx, cancel := context.WithTimeout(ctx, limit+time.Minute)
	defer cancel()
	body, err := c.open(ctx, request{
		method: http.MethodGet, path: nodesPath,
		query: url.Values{"watch": {"true"}, "fieldSelector": {"metadata.name=" + c.name}, "timeoutSeconds": {strconv.Itoa(int(limit.Seconds()))}},
		right: `the verb "watch" on "nodes", or it takes up to 20 s to see a change to its Node`,
	})
	if err != nil {
		return err
	}
	defer body.Close()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxReply)
	for lines.Scan() {
		var change struct {
			Type   string
			Object nodeObject
		}
		if err := json.Unmarshal(lines.Bytes(), &change); err != nil || change.Object.Metadata.UID == "" {
			return cmp.Or(err, c.unexpected("a Node"))
		}
		if change.Type == "DELETED" {
			change.Object = nodeObject{}
		}
		saw(&change.Object)
	}
	return lines.Err()
}
