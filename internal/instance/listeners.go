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

// OpenOwn listens on the socket that bears the instance's id.
func (d *Listeners) OpenOwn() error {
	path := SocketPath(d.RunDir, d.ID)
	if err := makeFolder(d.RunDir, runDirMode); err != nil {
		return fmt.Errorf("run_dir %s: %w; create the folder for this user", d.RunDir, files.Cause(err))
	}
	if conn, err := unixsock.Dial(context.Background(), path); err == nil {
		_ = conn.Close()
		return fmt.Errorf("another agent with instance id %q is listening on %s; give this one another -instance-id", d.ID, path)
	}
	return d.listen(path)
}

// TakeName makes whorl.sock lead here, with no moment in which it leads nowhere.
func (d *Listeners) TakeName() error {
	if d.HasName() {
		return nil
	}
	name := SocketPath(d.RunDir, "")
	temp := filepath.Join(d.RunDir, ".whorl-"+d.ID+".new")
	_ = os.Remove(temp)
	var err error
	if d.ID == "" {
		err = d.listen(temp)
	} else {
		// Relative, because another container may have the folder at another path.
		err = os.Symlink(filepath.Base(SocketPath(d.RunDir, d.ID)), temp)
	}
	if err == nil {
		err = os.Rename(temp, name)
	}
	if err != nil {
		return fmt.Errorf("cannot make %s: %w", name, err)
	}
	return nil
}

// HasName reports whether whorl.sock leads here.
func (d *Listeners) HasName() bool {
	info, err := os.Stat(SocketPath(d.RunDir, ""))
	own := d.socket.Load()
	return err == nil && own != nil && os.SameFile(info, *own)
}

func (d *Listeners) listen(path string) error {
	listener, err := unixsock.Listen(path, 0o660)
	if err != nil {
		return fmt.Errorf("run_dir: %w", err)
	}
	if d.local != nil { // its name is long gone
		_ = d.local.Close()
	}
	d.local = listener
	d.Serve(listener)
	info, err := os.Stat(path)
	d.socket.Store(&info)
	return err
}

// OpenTCP accepts at an address, if there is one, on the inherited socket or a new one.
func (d *Listeners) OpenTCP(address string, inherited *os.File) error {
	if address == "" || d.remote != nil {
		return nil
	}
	var err error
	switch {
	case inherited != nil:
		d.remote, err = net.FileListener(inherited)
	case d.spare != nil:
		d.remote, err = net.FileListener(d.spare)
	default:
		d.remote, err = net.Listen("tcp", address)
	}
	if tcp, isTCP := d.remote.(*net.TCPListener); isTCP && d.spare == nil {
		d.spare, err = tcp.File()
	}
	if err != nil {
		return fmt.Errorf("api.listen: %w; free the address or set another", err)
	}
	d.address = address
	d.Serve(d.remote)
	return nil
}

// TCP returns the address and its socket, if there is one.
func (d *Listeners) TCP() (string, []*os.File) {
	if d.spare == nil {
		return "", nil
	}
	return d.address, []*os.File{d.spare}
}

// PauseTCP stops accepting, and leaves new callers to a successor or in the queue.
func (d *Listeners) PauseTCP() {
	if d.remote != nil {
		_ = d.remote.Close()
		d.remote = nil
	}
}

// CloseTCP lets go of the address.
func (d *Listeners) CloseTCP() {
	if d.PauseTCP(); d.spare != nil {
		_ = d.spare.Close()
		d.spare = nil
	}
}

// RemoveStale removes the sockets of dead instances.
func (d *Listeners) RemoveStale() {
	entries, _ := files.ReadDir(d.RunDir)
	for _, entry := range entries {
		if entry.Type()&os.ModeSocket == 0 || !strings.HasPrefix(entry.Name(), "whorl-") {
			continue
		}
		path := filepath.Join(d.RunDir, entry.Name())
		if conn, err := unixsock.Dial(context.Background(), path); err == nil {
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path)
		}
	}
}

// Withdraw removes this instance's names, and leaves its successor's.
func (d *Listeners) Withdraw() {
	if d.HasName() {
		_ = os.Remove(SocketPath(d.RunDir, ""))
	}
	if d.local != nil && d.ID != "" {
		_ = os.Remove(SocketPath(d.RunDir, d.ID))
	}
}

// Close stops accepting.
func (d *Listeners) Close() {
	if d.local != nil {
		_ = d.local.Close()
	}
	d.CloseTCP()
}
