package watch

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/pace"
)

const (
	// Under a flood the kernel queues events for this long between reads, so that
	// one wake-up serves hundreds.
	batchRest  = 10 * time.Millisecond
	batchBurst = 20
	// maxBatch keeps an endless flood from putting off the look that it calls for.
	maxBatch = 256
)

// stream is a descriptor that the kernel sends events on.
type stream struct {
	fd   int
	file *os.File
}

// A handler is given each message of a batch, and adds the targets that it concerns.
type handler func(message []byte, b *batch)

type batch struct {
	// concerned holds true for a target whose watches may be out of date too.
	concerned map[string]bool
	lost      error
}

// listen returns nil, after a warning, if the kernel will not give the events.
func (w *Watcher) listen(kind string, open func() (int, error), handle handler) *stream {
	fd, err := open()
	if err != nil {
		w.warnOnce("cannot get "+kind+" events, so those changes wait for the poll", err)
		return nil
	}
	s := &stream{fd: fd, file: os.NewFile(uintptr(fd), kind)}
	w.workers.Go(func() {
		raw, _ := s.file.SyscallConn() // it fails only for a nil file
		buffer := make([]byte, 16<<10)
		var pacer pace.Pacer
		for {
			var took time.Duration
			if raw.Read(func(uintptr) bool {
				start := time.Now()
				got := w.drain(kind, fd, buffer, handle)
				took = time.Since(start)
				return got
			}) != nil {
				return
			}
			time.Sleep(pacer.Charge(min(max(batchRest, 9*took), 20*batchRest), batchBurst))
		}
	})
	return s
}

// drain acts on what is queued, and reports whether there was anything.
func (w *Watcher) drain(kind string, fd int, buffer []byte, handle handler) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	b, reads := batch{concerned: map[string]bool{}}, 0
	for ; reads < maxBatch; reads++ {
		n, err := unix.Read(fd, buffer)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		if err != nil { // ENOBUFS is how netlink says that it dropped messages
			b.lost = err
		} else {
			handle(buffer[:n], &b)
		}
	}
	if b.lost != nil {
		w.onLoss(kind, b.lost)
		return true
	}
	for name, outdated := range b.concerned {
		if outdated {
			w.subscribe(name)
		}
		w.look(name, kind)
	}
	return reads > 0
}

func (s *stream) close() { _ = s.file.Close() }
