// Package instance makes an agent the only one on its directories.
//
// The lock is a flock, which the kernel drops when its holder dies, so no file
// that a crash leaves behind can block a start.
package instance

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/files"
)

const (
	// lockTimeout outlasts a killed agent whose last threads are still exiting.
	lockTimeout = 300 * time.Millisecond
	runDirMode  = 0o755
	stateLock   = "state.lock"
)

// ErrInUse is wrapped by the error for a directory that another agent holds.
var ErrInUse = errors.New("is in use by another whorl agent")

func pidPath(runDir string) string { return filepath.Join(runDir, "whorl.pid") }

// Lock is the right to write in a state_dir and a run_dir.
type Lock struct {
	runDir string
	locks  []*os.File
}

// Acquire makes the directories and locks them.
func Acquire(stateDir, runDir string) (*Lock, error) {
	for deadline := time.Now().Add(lockTimeout); ; time.Sleep(5 * time.Millisecond) {
		if held, err := TryAcquire(stateDir, runDir); !errors.Is(err, ErrInUse) || time.Now().After(deadline) {
			return held, err
		}
	}
}

// TryAcquire is [Acquire] without the wait.
func TryAcquire(stateDir, runDir string) (*Lock, error) {
	held := &Lock{runDir: runDir}
	for _, dir := range directories(stateDir, runDir) {
		file, err := dir.lock()
		if err != nil {
			held.Unlock()
			return nil, err
		}
		held.locks = append(held.locks, file)
	}
	held.writeHolder()
	return held, nil
}

type directory struct {
	setting, path, lockName string
	perm                    fs.FileMode
}

// directories have locks of different names, because the two may be one. Others need
// to enter run_dir, so it is made first.
func directories(stateDir, runDir string) []directory {
	return []directory{{"run_dir", runDir, "run.lock", runDirMode}, {"state_dir", stateDir, stateLock, 0o700}}
}

func (d directory) lock() (*os.File, error) {
	file, err := lock(d.path, d.lockName, d.perm)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w, or set another %[1]s", d.setting, d.path, err)
	}
	return file, nil
}

// HasFiles reports whether both directories still have their lock files.
func HasFiles(stateDir, runDir string) bool {
	return !slices.ContainsFunc(directories(stateDir, runDir), func(d directory) bool {
		_, err := os.Stat(filepath.Join(d.path, d.lockName))
		return errors.Is(err, fs.ErrNotExist)
	})
}

// Renew makes and locks again a directory whose lock file has been removed.
func (l *Lock) Renew(stateDir string) error {
	for i, dir := range directories(stateDir, l.runDir) {
		named, namedErr := os.Stat(filepath.Join(dir.path, dir.lockName))
		held, heldErr := l.locks[i].Stat()
		if errors.Join(namedErr, heldErr) == nil && os.SameFile(named, held) {
			continue
		}
		file, err := dir.lock()
		if err != nil {
			return err
		}
		_ = l.locks[i].Close()
		l.locks[i] = file
	}
	l.writeHolder()
	return nil
}

// Adopt makes a Lock of the lock files that another agent handed over.
func Adopt(runDir string, locks []*os.File) *Lock {
	held := &Lock{runDir, locks}
	held.writeHolder()
	return held
}

// Files are for handing over. A flock lasts until every copy is closed.
func (l *Lock) Files() []*os.File { return l.locks }

// StateLockID is the same for two agents only if they share a state_dir, at whatever paths.
func StateLockID(stateDir string) string {
	var stat unix.Stat_t
	_ = unix.Stat(filepath.Join(stateDir, stateLock), &stat)
	return fmt.Sprint(stat.Dev, ":", stat.Ino)
}

func pidLine() []byte { return []byte(strconv.Itoa(os.Getpid()) + "\n") }

// writeHolder records the pid that a second agent's error names. On a full or read-only disk that error has no pid.
func (l *Lock) writeHolder() {
	for _, file := range l.locks {
		_, _ = file.WriteAt(pidLine(), 0)
		_ = file.Truncate(int64(len(pidLine())))
	}
}

// WritePIDFile replaces the pid file. It need not survive a power cut, so there is no fsync.
func (l *Lock) WritePIDFile() {
	temp := filepath.Join(l.runDir, ".whorl.pid.new")
	_ = os.Remove(temp)
	if errors.Join(os.WriteFile(temp, pidLine(), 0o644), os.Chmod(temp, 0o644), os.Rename(temp, pidPath(l.runDir))) != nil {
		_ = os.Remove(pidPath(l.runDir)) // none is better than a wrong one
	}
}

// Release removes the pid file, and gives the directories up.
func (l *Lock) Release() {
	_ = os.Remove(pidPath(l.runDir))
	l.Unlock()
}

// Unlock closes this process's copies of the locks.
func (l *Lock) Unlock() {
	for _, file := range l.locks {
		_ = file.Close()
	}
}

func lock(dir, name string, perm fs.FileMode) (*os.File, error) {
	if err := makeDirectory(dir, perm); err != nil {
		return nil, fmt.Errorf("%w; create the directory for this user", files.Cause(err))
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

// OthersCanWrite reports whether anyone but root and this user can put files in a directory.
func OthersCanWrite(dir string) bool {
	var stat unix.Stat_t
	return unix.Stat(dir, &stat) == nil && (stat.Mode&0o022 != 0 || stat.Uid != 0 && int(stat.Uid) != os.Geteuid())
}

// makeDirectory gives a new directory its mode whatever the umask, and leaves an old one alone.
func makeDirectory(dir string, perm fs.FileMode) error {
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
