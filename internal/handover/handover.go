// Package handover passes an agent's sockets and its lock to a successor.
//
// These always hold:
//
//   - At most one instance holds the lock, and only it acts. The lock passes as a
//     descriptor, so a third agent cannot take it meanwhile.
//   - Someone is listening throughout. The TCP socket passes as a descriptor too,
//     since closing one of two SO_REUSEPORT listeners resets its queue.
//   - If either instance dies at any step, the other ends up active.
//
// The steps, over one connection to the old agent's Unix socket:
//
//	successor                              old agent
//	POST /v1/handover               ──►
//	                                ◄──    "offer", with the TCP socket
//	accepts, moves the link, "go"   ──►
//	                                       answers what it has, stops its controllers
//	                                ◄──    "locks", with the locks
//	starts its controllers, "done"  ──►
//	                                       stands by
//
// Agents of different releases speak this to each other, so it may only be added to.
package handover

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/instance"
	"github.com/whorl-agent/whorl/internal/unixsock"
)

const (
	request  = "POST /v1/handover HTTP/1.1\r\nHost: whorl\r\nContent-Length: 0\r\n\r\n"
	accepted = "HTTP/1.1 101 Switching Protocols\r\n\r\n"
	// stepTimeout is for steps that take milliseconds. It gives up on a frozen peer.
	stepTimeout = 10 * time.Second
	maxFiles    = 2
)

type message struct {
	Step string `json:"step"`
	// For the offer: the api.listen of the socket, and the state_dir's lock.
	Listen    string `json:"listen,omitempty"`
	StateLock string `json:"state_lock,omitempty"`
	// For "done".
	PID int `json:"pid,omitempty"`
}

// Session is one end of a handover.
type Session struct {
	conn    *net.UnixConn
	unwatch func() bool
}

// NewSession ends the session when ctx does.
func NewSession(ctx context.Context, conn *net.UnixConn) *Session {
	return &Session{conn, context.AfterFunc(ctx, func() { _ = conn.Close() })}
}

// Close tells the other end, if it is still waiting, that this one has given up.
func (s *Session) Close() {
	s.unwatch()
	_ = s.conn.Close()
}

// Take is the successor's side, up to the lock. It calls hold before callers can
// reach it. Once it is active, it calls [Session.Done].
func Take(ctx context.Context, listeners *instance.Listeners, stateDir, listen string, hold func()) (*Session, *instance.Lock, error) {
	conn, err := unixsock.Dial(ctx, instance.SocketPath(listeners.RunDir, ""))
	if err != nil {
		return nil, nil, err
	}
	s := NewSession(ctx, conn.(*net.UnixConn))
	lock, err := s.take(listeners, stateDir, listen, hold)
	if err != nil {
		s.Close()
	}
	return s, lock, err
}

func (s *Session) take(listeners *instance.Listeners, stateDir, listen string, hold func()) (*instance.Lock, error) {
	if _, err := s.conn.Write([]byte(request)); err != nil {
		return nil, err
	}
	offer, sockets, err := s.receive("offer", stepTimeout)
	defer closeAll(sockets)
	if err != nil {
		return nil, err
	}
	if offer.StateLock != instance.StateLockID(stateDir) {
		return nil, Fatal{errors.New("it has another state_dir, which only a restart can change; stop it first")}
	}
	reached("offer received")
	// An old agent that has given up waiting would not take the link back.
	if s.hungUp() {
		return nil, errors.New("the other instance withdrew its offer")
	}

	hold()
	var inherited *os.File
	if len(sockets) == 1 && offer.Listen == listen {
		inherited = sockets[0]
	}
	// A new address that overlaps the old one is free only once the old agent is gone.
	if err := listeners.OpenTCP(listen, inherited); err != nil {
		return nil, Fatal{err}
	}
	if err := listeners.TakeName(); err != nil {
		return nil, Fatal{err}
	}
	reached("link moved")
	if err := s.send("", message{Step: "go"}); err != nil {
		return nil, err
	}

	// No limit: the old agent waits for its children, each as long as its config says.
	_, locks, err := s.receive("locks", 0)
	if err != nil {
		return nil, err
	}
	reached("locks received")
	return instance.Adopt(listeners.RunDir, locks), nil
}

func (s *Session) hungUp() bool {
	raw, err := s.conn.SyscallConn()
	if err != nil {
		return true
	}
	peer := []unix.PollFd{{Events: unix.POLLRDHUP}}
	err = raw.Control(func(fd uintptr) {
		peer[0].Fd = int32(fd)
		_, _ = unix.Poll(peer, 0)
	})
	return err != nil || peer[0].Revents != 0
}

// Fatal is a successor's own fault, which trying again would not cure.
type Fatal struct{ error }

// Done tells the old agent that the successor is active.
func (s *Session) Done() {
	reached("taken over")
	_ = s.send("", message{Step: "done", PID: os.Getpid()}) // it may be dead, which is as good
	s.Close()
}

// Refuse tells a successor why it must ask again later.
func (s *Session) Refuse(reason error) {
	_, _ = fmt.Fprintf(s.conn, "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\n\r\n%v", reason)
}

// Offer is the old agent's first step. After an error it is still active, but must
// take the socket's name again.
func (s *Session) Offer(listeners *instance.Listeners, stateDir string) error {
	listen, socket := listeners.TCP()
	if err := s.send(accepted, message{Step: "offer", Listen: listen, StateLock: instance.StateLockID(stateDir)}, socket...); err != nil {
		return err
	}
	reached("offered")
	_, _, err := s.receive("go", stepTimeout)
	if err == nil {
		reached("stepping down")
	}
	return err
}

// Yield passes the lock on, once the old agent has stopped its controllers. It returns the
// successor's pid when that is active.
func (s *Session) Yield(lock *instance.Lock) (int, error) {
	reached("stepped down")
	err := s.send("", message{Step: "locks"}, lock.Files()...)
	lock.Unlock()
	if err != nil {
		return 0, err
	}
	reached("locks sent")
	done, _, err := s.receive("done", 0)
	return done.PID, err
}

func (s *Session) send(prefix string, m message, files ...*os.File) error {
	var descriptors []int
	for _, file := range files {
		// Not file.Fd, which would make a socket block for its other users too.
		raw, err := file.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { descriptors = append(descriptors, int(fd)) })
		}
		if err != nil {
			return err
		}
	}
	var rights []byte
	if len(descriptors) > 0 {
		rights = unix.UnixRights(descriptors...)
	}
	body, _ := json.Marshal(m) // it holds only strings and a number
	_, _, err := s.conn.WriteMsgUnix(append([]byte(prefix), body...), rights, nil)
	return err
}

// receive takes one read for one message: they are small, and the two ends take turns.
func (s *Session) receive(step string, limit time.Duration) (message, []*os.File, error) {
	var deadline time.Time
	if limit > 0 {
		deadline = time.Now().Add(limit)
	}
	_ = s.conn.SetDeadline(deadline)
	defer func() { _ = s.conn.SetDeadline(time.Time{}) }()

	var m message
	data, rights := make([]byte, 4096), make([]byte, unix.CmsgSpace(4*maxFiles))
	n, rightsLength, flags, _, err := s.conn.ReadMsgUnix(data, rights)
	if err != nil {
		return m, nil, fmt.Errorf("the other instance did not say %q: %w", step, err)
	}
	var files []*os.File
	controls, _ := unix.ParseSocketControlMessage(rights[:rightsLength])
	for _, control := range controls {
		descriptors, _ := unix.ParseUnixRights(&control)
		for _, fd := range descriptors {
			files = append(files, os.NewFile(uintptr(fd), "handed over"))
		}
	}

	data = bytes.TrimPrefix(data[:n], []byte(accepted))
	if json.Unmarshal(data, &m) != nil || m.Step != step || flags&unix.MSG_CTRUNC != 0 {
		closeAll(files)
		if _, refusal, isHTTP := bytes.Cut(data, []byte("\r\n\r\n")); isHTTP {
			data = refusal
		}
		return m, nil, fmt.Errorf("the other instance answered %s", bytes.TrimSpace(data))
	}
	return m, files, nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
