package watch

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/ratelimit"
)

const (
	// Under a flood the kernel queues events for this long between reads, so that
	// one wake-up serves hundreds.
	batchDelay = 10 * time.Millisecond
	batchBurst = 20
	// maxBatch keeps an endless flood from putting off the run that it calls for.
	maxBatch = 256
)

// stream is a descriptor that the kernel sends events on. It stays out of Go's
// poller, which would wake for each event of a flood even while nobody reads.
type stream struct {
	fd      int
	events  int16 // what to poll it for
	closing int   // an eventfd
	closed  chan struct{}
}

// A handler is given each message of a batch, and adds the targets that it concerns.
type handler func(message []byte, b *batch)

type batch struct {
	concerned map[string]bool
	lost      error
}

// listen returns nil, after a warning, if the kernel will not give the events.
func (w *Watcher) listen(kind string, open func() (int, error), handle handler) *stream {
	s, err := openStream(open, unix.POLLIN)
	if err != nil {
		w.warnOnce("cannot get "+kind+" events, so those changes wait for the poll", err)
		return nil
	}
	w.read(kind, s, handle)
	return s
}

// read hands a stream's messages to handle, in the background.
func (w *Watcher) read(kind string, s *stream, handle handler) {
	buffer := make([]byte, 16<<10)
	go s.run(func() { w.drain(kind, s.fd, buffer, handle) })
}

// run calls ready whenever there is something to read, until the stream is closed.
func (s *stream) run(ready func()) {
	defer close(s.closed)
	var limiter ratelimit.Limiter
	for s.await() {
		start := time.Now()
		ready()
		time.Sleep(limiter.Delay(min(max(batchDelay, 9*time.Since(start)), 20*batchDelay), batchBurst))
	}
}

func openStream(open func() (int, error), events int16) (*stream, error) {
	closing, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	fd, err := open()
	if err != nil {
		return nil, errors.Join(err, unix.Close(closing))
	}
	return &stream{fd, events, closing, make(chan struct{})}, nil
}

// await returns false once the stream is being closed.
func (s *stream) await() bool {
	ready := []unix.PollFd{{Fd: int32(s.fd), Events: s.events}, {Fd: int32(s.closing), Events: unix.POLLIN}}
	for {
		if _, err := unix.Poll(ready, -1); !errors.Is(err, unix.EINTR) {
			return ready[1].Revents == 0
		}
	}
}

// drain acts on what is queued.
func (w *Watcher) drain(kind string, fd int, buffer []byte, handle handler) {
	w.mu.Lock()
	defer w.mu.Unlock()
	b := batch{concerned: map[string]bool{}}
	for range maxBatch {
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
		return
	}
	for name := range b.concerned {
		w.refresh(name, kind)
	}
}

func (s *stream) close() {
	_, _ = unix.Write(s.closing, []byte{1, 1, 1, 1, 1, 1, 1, 1}) // any count but 0
	<-s.closed
	s.closeDescriptors()
}

func (s *stream) closeDescriptors() { _, _ = unix.Close(s.fd), unix.Close(s.closing) }
