package dra

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/whorl-agent/whorl/internal/unixsock"
)

const (
	callTimeout = 3 * time.Second
	maxReply    = 64 << 10
	// bindGrace is how long a new socket may refuse connections. Its file appears,
	// and starts a run, just before its server listens.
	bindGrace = 100 * time.Millisecond

	needsRoot = "run whorl as root to check DRA drivers"
)

var (
	errGone = errors.New("the socket is missing")
	errDead = errors.New("nothing listens on the socket")
)

// callError is a call that was answered with an error.
type callError struct{ summary, message string }

func (e *callError) Error() string { return fmt.Sprintf("%s: %.500q", e.summary, e.message) }

// call sends an empty request, and returns the reply in protobuf's wire format.
func (k kubelet) call(ctx context.Context, socket, method string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, k.timeout)
	defer cancel()
	reply, err := invoke(ctx, socket, method)
	if err == nil {
		return reply, nil
	}
	// The server has the deadline too, and may act on it before ctx does.
	deadline, _ := ctx.Deadline()
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		err = ctx.Err()
	case !time.Now().Before(deadline), errno == syscall.EAGAIN: // a hung server's backlog fills up
		err = fmt.Errorf("%s gave no answer in time", path.Base(method))
	case errors.Is(err, fs.ErrNotExist):
		err = errGone
	case errno == syscall.ECONNREFUSED:
		err = errDead
	case isErrno: // without the address, which for a long path holds a descriptor's number
		err = errno
	default:
		refusal := status.Convert(err)
		return nil, &callError{fmt.Sprintf("%s: %s failed with code %s", socket, path.Base(method), refusal.Code()), refusal.Message()}
	}
	return nil, fmt.Errorf("%s: %w", socket, err)
}

func invoke(ctx context.Context, socket, method string) ([]byte, error) {
	// Dial first, because gRPC would turn the cause of a failure into text.
	conn, err := dial(ctx, socket)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	unused := make(chan net.Conn, 1)
	unused <- conn
	client, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			select {
			case conn := <-unused:
				return conn, nil
			default:
				return nil, net.ErrClosed
			}
		}))
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Close() }()

	var reply emptypb.Empty // it keeps every field, as unknown
	err = client.Invoke(ctx, method, &emptypb.Empty{}, &reply, grpc.MaxCallRecvMsgSize(maxReply))
	return reply.ProtoReflect().GetUnknown(), err
}

func dial(ctx context.Context, socket string) (net.Conn, error) {
	info, err := os.Stat(socket)
	if err != nil {
		return nil, err
	}
	conn, err := unixsock.Dial(ctx, socket)
	if errors.Is(err, syscall.ECONNREFUSED) && time.Since(info.ModTime()).Abs() < bindGrace {
		time.Sleep(bindGrace)
		return unixsock.Dial(ctx, socket)
	}
	return conn, err
}
