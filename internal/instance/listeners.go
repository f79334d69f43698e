package instance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/unixsock"
)

const maxID = 64

// SocketPath returns where the instance with an id listens, or for "", the name
// that leads to the active one. The agent and "whorl health" both go by it.
func SocketPath(runDir, id string) string {
	if id == "" {
		return filepath.Join(runDir, "whorl.sock")
	}
	return filepath.Join(runDir, "whorl-"+id+".sock")
}

// CheckID refuses an id that cannot be part of a file's name.
func CheckID(id string) error {
	if len(id) > maxID || strings.Trim(id, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-") != "" {
		return fmt.Errorf("instance id %q is not up to %d letters, digits, dots, _ and -; give another with -instance-id", id, maxID)
	}
	return nil
}

// Listeners are an instance's listeners. One goroutine opens and closes them; any may call HasName.
type Listeners struct {
	RunDir string
	// ID is empty without seamless upgrades. The socket is then whorl.sock itself.
	ID string
	// Serve is given each listener as it opens.
	Serve func(net.Listener)

	socket  atomic.Pointer[os.FileInfo] // of this instance's Unix socket
	local   net.Listener
	address string
	remote  net.Listener
	spare   *os.File // the TCP socket too; it keeps callers queued while nobody accepts
}

// OpenOwn listens on the socket that is named after the instance's id.
func (l *Listeners) OpenOwn() error {
	path := SocketPath(l.RunDir, l.ID)
	if err := makeDirectory(l.RunDir, runDirMode); err != nil {
		return fmt.Errorf("run_dir %s: %w; create the directory for this user", l.RunDir, files.Cause(err))
	}
	if conn, err := unixsock.Dial(context.Background(), path); err == nil {
		_ = conn.Close()
		return fmt.Errorf("another agent with instance id %q is listening on %s; give this one another -instance-id", l.ID, path)
	}
	return l.listen(path)
}

// TakeName makes whorl.sock lead here, with no moment in which it leads nowhere.
func (l *Listeners) TakeName() error {
	if l.HasName() {
		return nil
	}
	name := SocketPath(l.RunDir, "")
	temp := filepath.Join(l.RunDir, ".whorl-"+l.ID+".new")
	_ = os.Remove(temp)
	var err error
	if l.ID == "" {
		err = l.listen(temp)
	} else {
		// Relative, because another container may have the directory at another path.
		err = os.Symlink(filepath.Base(SocketPath(l.RunDir, l.ID)), temp)
	}
	if err == nil {
		err = os.Rename(temp, name)
	}
	if err != nil {
		return fmt.Errorf("cannot make %s: %w", name, err)
	}
	return nil
}

// Reopen makes again those of the active instance's names that have been removed.
func (l *Listeners) Reopen() error {
	if _, err := os.Stat(SocketPath(l.RunDir, l.ID)); err != nil && l.ID != "" {
		if err := l.OpenOwn(); err != nil {
			return err
		}
	}
	return l.TakeName()
}

// HasName reports whether whorl.sock leads here.
func (l *Listeners) HasName() bool {
	info, err := os.Stat(SocketPath(l.RunDir, ""))
	own := l.socket.Load()
	return err == nil && own != nil && os.SameFile(info, *own)
}

func (l *Listeners) listen(path string) error {
	listener, err := unixsock.Listen(path, 0o660)
	if err != nil {
		return fmt.Errorf("run_dir: %w", err)
	}
	if l.local != nil { // its name is long gone
		_ = l.local.Close()
	}
	l.local = listener
	l.Serve(listener)
	info, err := os.Stat(path)
	l.socket.Store(&info)
	return err
}

// OpenTCP accepts at an address, if there is one, on the inherited socket or a new one.
func (l *Listeners) OpenTCP(address string, inherited *os.File) error {
	if address == "" || l.remote != nil {
		return nil
	}
	var err error
	switch {
	case inherited != nil:
		l.remote, err = net.FileListener(inherited)
	case l.spare != nil:
		l.remote, err = net.FileListener(l.spare)
	default:
		l.remote, err = net.Listen("tcp", address)
	}
	if tcp, isTCP := l.remote.(*net.TCPListener); isTCP && l.spare == nil {
		l.spare, err = tcp.File()
	}
	if err != nil {
		return fmt.Errorf("api.listen: %w; free the address or set another", err)
	}
	l.address = address
	l.Serve(l.remote)
	return nil
}

// TCP returns the address and its socket, if there is one.
func (l *Listeners) TCP() (string, []*os.File) {
	if l.spare == nil {
		return "", nil
	}
	return l.address, []*os.File{l.spare}
}

// PauseTCP stops accepting, and leaves new callers to a successor or in the queue.
func (l *Listeners) PauseTCP() {
	if l.remote != nil {
		_ = l.remote.Close()
		l.remote = nil
	}
}

// CloseTCP frees the address.
func (l *Listeners) CloseTCP() {
	if l.PauseTCP(); l.spare != nil {
		_ = l.spare.Close()
		l.spare = nil
	}
}

// RemoveStale removes the sockets of dead instances.
func (l *Listeners) RemoveStale() {
	entries, _ := files.ReadDir(l.RunDir)
	for _, entry := range entries {
		if entry.Type()&os.ModeSocket == 0 || !strings.HasPrefix(entry.Name(), "whorl-") {
			continue
		}
		path := filepath.Join(l.RunDir, entry.Name())
		if conn, err := unixsock.Dial(context.Background(), path); err == nil {
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path)
		}
	}
}

// Withdraw removes this instance's names, and leaves its successor's.
func (l *Listeners) Withdraw() {
	if l.HasName() {
		_ = os.Remove(SocketPath(l.RunDir, ""))
	}
	if l.local != nil && l.ID != "" {
		_ = os.Remove(SocketPath(l.RunDir, l.ID))
	}
}

// Close stops accepting.
func (l *Listeners) Close() {
	if l.local != nil {
		_ = l.local.Close()
	}
	l.CloseTCP()
}
