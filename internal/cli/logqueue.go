package cli

import (
	"fmt"
	"io"
	"sync"
	"time"
)

const (
	maxQueuedLog = 1 << 20
	logFlushWait = 100 * time.Millisecond
)

// logQueue buffers the agent's log, so that a stalled
// journal can block neither a reload nor a stop.
type logQueue struct {
	out  io.Writer
	wake chan struct{}
	done chan struct{}

	mu      sync.Mutex
	queued  []byte
	dropped int
	closed  bool
}

func newLogQueue(out io.Writer) *logQueue {
	q := &logQueue{out: out, wake: make(chan struct{}, 1), done: make(chan struct{})}
	go q.drain()
	return q
}

// Write takes one log line, or drops it if the queue is full.
func (q *logQueue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || len(q.queued) > maxQueuedLog {
		q.dropped++
		return len(line), nil
	}
	q.queued = append(q.queued, line...)
	select {
	case q.wake <- struct{}{}:
	default:
	}
	return len(line), nil
}

func (q *logQueue) drain() {
	defer close(q.done)
	for range q.wake {
		q.mu.Lock()
		batch, dropped := q.queued, q.dropped
		q.queued, q.dropped = nil, 0
		q.mu.Unlock()
		if dropped > 0 { // as JSON, which reads well enough in a plain log too
			batch = fmt.Appendf(batch, `{"@level":"warn","@message":"log lines were dropped because their reader stalled","count":%d}`+"\n", dropped)
		}
		_, _ = q.out.Write(batch)
	}
}

func (q *logQueue) close() {
	q.mu.Lock()
	q.closed = true
	close(q.wake)
	q.mu.Unlock()
	select {
	case <-q.done:
	case <-time.After(logFlushWait):
	}
}
