// Package instance makes an agent the only one on its folders.
//
// The claim is a flock, which the kernel drops when its holder dies, so no file
// that a crash leaves behind can block a start.
package instance

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/files"
)

const (
	// lockPatience outlasts a killed agent whose last threads are still exiting.
	lockPatience = 300 * time.Millisecond
	runDirMode   = 0o755
	stateLock    = "state.lock"
)

// ErrInUse is wrapped by the error for a folder that another agent holds.
var ErrInUse = errors.New("is in use by another whorl agent")

func pidPath(runDir string) string { return filepath.Join(runDir, "whorl.pid") }

// Lock is the right to write in a state_dir and a run_dir.
type Lock struct {
	runDir string
	locks  []*os.File
}

// Acquire makes the folders and locks them.
func Acquire(stateDir, runDir string) (*Lock, error) {
	for deadline := time.Now().Add(lockPatience); ; time.Sleep(5 * time.Millisecond) {
		if claim, err := TryAcquire(stateDir, runDir); !errors.Is(err, ErrInUse) || time.Now().After(deadline) {
			return claim, err
		}
	}
}

// TryAcquire is [Acquire] without the wait.
func TryAcquire(stateDir, runDir string) (*Lock, error) {
	claim := &Lock{runDir: runDir}
	// The names differ because the two folders may be one. Others need to enter
	// run_dir, so it is made first.
	for _, folder := range []struct {
		setting, path, lock string
		perm                fs.FileMode
	}{{"run_dir", runDir, "run.lock", runDirMode}, {"state_dir", stateDir, stateLock, 0o700}} {
		file, err := lock(folder.path, folder.lock, folder.perm)
		if err != nil {
			claim.Unlock()
			return nil, fmt.Errorf("%s %s: %w, or set another %[1]s", folder.setting, folder.path, err)
		}
		claim.locks = append(claim.locks, file)
	}
	claim.writeHolder()
	return claim, nil
}

// Adopt makes a claim of the locks that another agent handed over.
func Adopt(runDir string, locks []*os.File) *Lock {
	claim := &Lock{runDir, locks}
	claim.writeHolder()
	return claim
}

// Files are for handing over. A flock lasts until every copy is closed.
func (c *Lock) Files() []*os.File { return c.locks }

// StateLockID is the same for two agents only if they share a state_dir, at whatever paths.
func StateLockID(stateDir string) string {
	var stat unix.Stat_t
	_ = unix.Stat(filepath.Join(stateDir, stateLock), &stat)
	return fmt.Sprint(stat.Dev, ":", stat.Ino)
}

func pidLine() []byte { return []byte(strconv.Itoa(os.Getpid()) + "\n") }

// writeHolder is for a refusal to name. A full or read-only disk costs only the pid.
func (c *Lock) writeHolder() {
	for _, file := range c.locks {
		_, _ = file.WriteAt(pidLine(), 0)
		_ = file.Truncate(int64(len(pidLine())))
	}
}

// WritePIDFile replaces the pid file. It need not survive a power cut, so there is no fsync.
func (c *Lock) WritePIDFile() {
	temp := filepath.Join(c.runDir, ".whorl.pid.new")
	_ = os.Remove(temp)
	if errors.Join(os.WriteFile(temp, pidLine(), 0o644), os.Chmod(temp, 0o644), os.Rename(temp, pidPath(c.runDir))) != nil {
		_ = os.Remove(pidPath(c.runDir)) // none is better than a wrong one
	}
}

// Release removes the pid file, and gives the folders up.
func (c *Lock) Release() {
	_ = os.Remove(pidPath(c.runDir))
	c.Unlock()
}

// Unlock closes this process's copies of the locks.
func (c *Lock) Unlock() {
	for _, file := range c.locks {
		_ = file.Close()
	}
}

func lock(dir, name string, perm fs.FileMode) (*os.File, error) {
	if err := makeFolder(dir, perm); err != nil {
		return nil, fmt.Errorf("%w; create the folder for this user", files.Cause(err))
	}
	// The last-resort default is in /tmp, where anyone could have made it first.
	var stat unix.Stat_t
	if user := os.Geteuid(); user != 0 && unix.Stat(dir, &stat) == nil && stat.Uid != 0 && int(stat.Uid) != user {
		return nil, fmt.Errorf("belongs to user %d; make this user its owner", stat.Uid)
	}
	path := filepath.Join(dir, name)
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if errors.Is(err, unix.EROFS) {
		if readOnly, readErr := os.Open(path); readErr == nil {
			file, err = readOnly, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w; let this user write there", name, files.Cause(err))
	}

	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		return file, nil
	}
	defer file.Close()
	if !errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("cannot lock %s: %w; use a local file system", name, err)
	}
	holder, _ := io.ReadAll(io.LimitReader(file, 32))
	return nil, fmt.Errorf("%w (pid %s); stop that one", ErrInUse, strings.TrimSpace(string(holder)))
}

// OthersCanWrite reports whether anyone but root and this user can put files in a folder.
func OthersCanWrite(dir string) bool {
	var stat unix.Stat_t
	return unix.Stat(dir, &stat) == nil && (stat.Mode&0o022 != 0 || stat.Uid != 0 && int(stat.Uid) != os.Geteuid())
}

// makeFolder gives a new folder its mode whatever the umask, and leaves an old one alone.
func makeFolder(dir string, perm fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(dir, perm); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.Chmod(dir, perm)
}
