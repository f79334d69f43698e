package watch

import (
	"errors"
	"os"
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

// stream is a descriptor that the kernel sends events on. Go's poller would wake for each event
// of a flood, even while nobody reads, so it gets only a one-shot epoll instance that holds the
// descriptor. A blocking poll would keep one of Go's processors for up to 10 ms.
type stream struct {
	fd     int
	events int16 // what to poll it for
	// epolled is fd, or the same file opened again, since procfs tells only the first who asks.
	epolled int
	epoll   *os.File
	closed  chan struct{}
	// dropping is a loss that still goes on. Netlink reports one once, and then drops
	// every message in silence until its queue is empty.
	dropping error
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
	go s.run(func() { w.drain(kind, s, buffer, handle) })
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
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(epoll, true) // so that Go's poller takes it
	s := &stream{fd: -1, events: events, epolled: -1, epoll: os.NewFile(uintptr(epoll), "epoll"), closed: make(chan struct{})}
	if err := s.open(open, epoll); err != nil {
		s.closeDescriptors()
		return nil, err
	}
	return s, nil
}

func (s *stream) open(open func() (int, error), epoll int) error {
	fd, err := open()
	if err != nil {
		return err
	}
	if s.fd = fd; s.events == unix.POLLPRI {
		if fd, err = open(); err != nil {
			return err
		}
	}
	s.epolled = fd
	// A deadline is refused if Go's poller has not taken the file.
	return errors.Join(s.epoll.SetDeadline(time.Time{}), s.arm(epoll, unix.EPOLL_CTL_ADD))
}

func (s *stream) arm(epoll, operation int) error {
	return unix.EpollCtl(epoll, operation, s.epolled, &unix.EpollEvent{Events: uint32(s.events) | unix.EPOLLONESHOT})
}

// await returns false once the stream is being closed.
func (s *stream) await() bool {
	conn, err := s.epoll.SyscallConn()
	armed := false
	return err == nil && conn.Read(func(epoll uintptr) bool {
		if !armed {
			_, armed = s.arm(int(epoll), unix.EPOLL_CTL_MOD), true
		}
		if !s.isReady() {
			return false
		}
		_, _ = unix.EpollWait(int(epoll), make([]unix.EpollEvent, 1), 0) // which disarms it
		return true
	}) == nil
}

func (s *stream) isReady() bool {
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: s.events}}, 0); !errors.Is(err, unix.EINTR) {
			return n != 0
		}
	}
}

// drain acts on what is queued.
func (w *Watcher) drain(kind string, s *stream, buffer []byte, handle handler) {
	w.mu.Lock()
	defer w.mu.Unlock()
	b := batch{concerned: map[string]bool{}}
	for range maxBatch {
		n, err := unix.Read(s.fd, buffer)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		if err != nil { // ENOBUFS is how netlink says that it dropped messages
			s.dropping = err
		} else {
			handle(buffer[:n], &b)
		}
	}
	if s.dropping != nil {
		if b.lost = s.dropping; !s.isReady() {
			s.dropping = nil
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
	_ = s.epoll.Close()
	<-s.closed
	s.closeDescriptors()
}

func (s *stream) closeDescriptors() {
	_, _ = s.epoll.Close(), unix.Close(s.fd)
	if s.epolled != s.fd {
		_ = unix.Close(s.epolled)
	}
}
