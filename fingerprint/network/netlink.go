package network

import (
	"context"
	"encoding/binary"
	"errors"
	"iter"
	"os"
	"sync"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// errInterrupted means that entries may be missing from a dump.
var errInterrupted = errors.New("they kept changing while they were read")

// rtnetlink asks the kernel about links, addresses and routes. It stands in for
// the netlink library's receive loop, which drains every dump to its end and
// allocates 64 KiB for each datagram.
type rtnetlink struct {
	fd     int            // -1 while it has no socket
	buffer [32 << 10]byte // the kernel fills at most this much at a time
}

var idleRtnetlinks = sync.Pool{New: func() any { return &rtnetlink{fd: -1} }}

// newRtnetlink returns one that the caller must release.
func newRtnetlink() *rtnetlink { return idleRtnetlinks.Get().(*rtnetlink) }

func (n *rtnetlink) release() {
	n.closeSocket()
	idleRtnetlinks.Put(n)
}

func (n *rtnetlink) closeSocket() {
	if n.fd >= 0 {
		_, n.fd = unix.Close(n.fd), -1
	}
}

// ask passes each reply to visit, which must not keep it, until visit returns
// false. Closing the socket is the only way to abandon a dump.
func (n *rtnetlink) ask(ctx context.Context, request *nl.NetlinkRequest, visit func(reply []byte) bool) error {
	if n.fd < 0 {
		fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
		if err != nil {
			return os.NewSyscallError("netlink socket", err)
		}
		// This makes the kernel apply a dump's filter. Before Linux 4.20 it fails, so
		// callers filter too.
		_, n.fd = unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1), fd
	}
	ended := false
	defer func() {
		if !ended {
			n.closeSocket()
		}
	}()
	if err := unix.Sendto(n.fd, request.Serialize(), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return os.NewSyscallError("netlink send", err)
	}
	for ctx.Err() == nil {
		messages, err := n.receive()
		if err != nil {
			return os.NewSyscallError("netlink receive", err)
		}
		for _, m := range messages {
			switch {
			case m.Header.Flags&unix.NLM_F_DUMP_INTR != 0:
				return errInterrupted
			case m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR:
				ended = true
				if code := int32(uint32At(m.Data, 0)); code < 0 {
					return refusal{unix.Errno(-code)}
				}
				return nil
			case !visit(m.Data) || m.Header.Flags&unix.NLM_F_MULTI == 0:
				ended = m.Header.Flags&unix.NLM_F_MULTI == 0
				return nil
			}
		}
	}
	return ctx.Err()
}

// refusal is an error that the kernel gave as its answer.
type refusal struct{ unix.Errno }

// receive does not wait: the kernel has queued its answer before the previous
// call on the socket returns.
func (n *rtnetlink) receive() ([]syscall.NetlinkMessage, error) {
	size, _, err := unix.Recvfrom(n.fd, n.buffer[:], unix.MSG_TRUNC|unix.MSG_DONTWAIT)
	if err != nil {
		return nil, err
	}
	if size > len(n.buffer) {
		return nil, unix.EMSGSIZE
	}
	return syscall.ParseNetlinkMessage(n.buffer[:size])
}

// consistently repeats a dump that a change interrupted. The attempts are
// enough for a burst of containers; after them the last good facts stay.
func consistently[T any](dump func() (T, error)) (T, error) {
	const attempts = 20
	for attempt := 1; ; attempt++ {
		result, err := dump()
		if !errors.Is(err, errInterrupted) || attempt == attempts {
			return result, err
		}
	}
}

// attributes yields the type and value of each attribute in data.
func attributes(data []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for record := range records(data, unix.SizeofRtAttr) {
			if !yield(binary.NativeEndian.Uint16(record[2:])&nl.NLA_TYPE_MASK, record[unix.SizeofRtAttr:]) {
				return
			}
		}
	}
}

// records splits a run of aligned structures that each begin with their length.
func records(data []byte, headerSize int) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := data; len(rest) >= headerSize; {
			size := int(binary.NativeEndian.Uint16(rest))
			if size < headerSize || size > len(rest) || !yield(rest[:size]) {
				return
			}
			rest = rest[min((size+unix.RTA_ALIGNTO-1)&^(unix.RTA_ALIGNTO-1), len(rest)):]
		}
	}
}

func uint32At(data []byte, offset int) uint32 {
	if len(data) < offset+4 {
		return 0
	}
	return binary.NativeEndian.Uint32(data[offset:])
}
