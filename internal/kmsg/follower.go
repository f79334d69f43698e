package kmsg

import (
	"time"

	"github.com/whorl-agent/whorl/internal/ratelimit"
)

const (
	// syncTimeout is long enough to read the longest backlog on a busy machine.
	syncTimeout = 20 * time.Second

	// In a flood the follower pauses between batches, so that it takes a fifth of a core.
	// maxPause limits the pause after a batch that was slow only because the machine was busy.
	pauseFactor  = 5
	burstBatches = 8
	maxPause     = 100 * time.Millisecond
)

// follower is the goroutine that does all I/O on the log.
type follower struct {
	log        *Log
	stop       chan struct{}
	subscribed chan struct{}
	syncs      chan chan<- error

	file    *logFile // nil while the log cannot be read
	err     error    // why not
	limiter ratelimit.Limiter
}

func newFollower(l *Log) *follower {
	return &follower{log: l, stop: make(chan struct{}), subscribed: make(chan struct{}, 1), syncs: make(chan chan<- error)}
}

func (f *follower) run() {
	defer f.closeFile(nil)
	for {
		var readable chan struct{}
		if f.file != nil {
			readable = f.file.readable
		}
		select {
		case <-f.stop:
			return
		case <-f.subscribed:
			f.open()
			f.read()
		case reply := <-f.syncs:
			f.open()
			f.read()
			reply <- f.err
		case <-readable:
			began := time.Now()
			f.read()
			f.pause(time.Since(began))
		}
	}
}

func (f *follower) pause(worked time.Duration) {
	if pause := min(f.limiter.Delay(pauseFactor*worked, burstBatches), maxPause); pause > 0 {
		select {
		case <-f.stop:
		case <-time.After(pause):
		}
	}
}

func (f *follower) open() {
	if f.file == nil || f.file.replaced() {
		f.closeFile(nil)
		f.file, f.err = openLogFile(f.log.Path())
	}
}

func (f *follower) closeFile(cause error) {
	if f.file != nil {
		f.file.close()
	}
	f.file, f.err = nil, cause
}

// read hands out one batch of records, or the whole backlog if a subscriber is new.
func (f *follower) read() {
	if f.file != nil && f.file.truncated() {
		f.closeFile(nil)
		f.open()
	}
	if f.file == nil {
		return
	}
	subs, anyNew := f.log.subscribers(f), false
	if len(subs) == 0 {
		return
	}
	for _, s := range subs {
		if s.file != f.file {
			s.file, s.position, s.caughtUp, anyNew = f.file, 0, false, true
		}
	}
	deliver := func(position uint64, record Record) {
		for _, s := range subs {
			if position > s.position && !s.closed.Load() {
				s.position, record.Old = position, !s.caughtUp
				s.handle(record)
			}
		}
	}

	read := f.file.readBatch
	if anyNew {
		read = f.file.readBacklog
	}
	if err := read(deliver); err != nil {
		f.closeFile(explain(f.log.Path(), err))
	}
	for _, s := range subs {
		s.caughtUp = true
	}
}
