// Package unixsock opens Unix sockets at paths of any length, and says who is at
// the other end.
package unixsock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/files"
)

// maxPath is what fits in a socket address.
const maxPath = 107

// Listen replaces whatever is at path with a new socket. Closing the listener
// leaves the file, which by then may be someone else's.
func Listen(path string, perm fs.FileMode) (*net.UnixListener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := viaShortPath(path, func(short string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: short, Net: "unix"})
	})
	if err != nil {
		return nil, fmt.Errorf("socket %s: %w", path, err)
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(path, perm); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Dial connects to the socket at path. It gives up on a mount that does not answer, where
// no context ends connect(2). The garbage collector closes a connection that comes after that.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	return files.Bounded(ctx, path, func() (net.Conn, error) {
		return viaShortPath(path, func(short string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", short)
		})
	})
}

// Peer returns the credentials that the other end had when it connected.
func Peer(conn *net.UnixConn) (*unix.Ucred, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	return peer, errors.Join(controlErr, err)
}

// viaShortPath reaches a long path through a descriptor of its directory.
func viaShortPath[T any](path string, open func(short string) (T, error)) (T, error) {
	if len(path) <= maxPath {
		return open(path)
	}
	dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		var none T
		return none, err
	}
	defer func() { _ = unix.Close(dir) }()
	return open(fmt.Sprintf("/proc/self/fd/%d/%s", dir, filepath.Base(path)))
}
