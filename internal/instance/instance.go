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

// lockPatience outlasts a killed agent whose last threads are still exiting.
const lockPatience = 300 * time.Millisecond

// SocketPath returns where the active agent of a run_dir listens.
func SocketPath(runDir string) string { return filepath.Join(runDir, "whorl.sock") }

func pidPath(runDir string) string { return filepath.Join(runDir, "whorl.pid") }

// Claim is the right to write in a state_dir and a run_dir.
type Claim struct {
	runDir string
	locks  []*os.File
}

// Acquire makes the folders, locks them and writes the pid file.
func Acquire(stateDir, runDir string) (*Claim, error) {
	claim := &Claim{runDir: runDir}
	// The names differ because the two folders may be one. Others need to enter
	// run_dir, so it is made first.
	for _, folder := range []struct {
		setting, path, lock string
		perm                fs.FileMode
	}{{"run_dir", runDir, "run.lock", 0o755}, {"state_dir", stateDir, "state.lock", 0o700}} {
		file, err := lock(folder.path, folder.lock, folder.perm)
		if err != nil {
			claim.unlock()
			return nil, fmt.Errorf("%s %s: %w, or set another %[1]s", folder.setting, folder.path, err)
		}
		claim.locks = append(claim.locks, file)
	}
	// A full or read-only disk costs only the pid: the agent can serve without it.
	pid := []byte(strconv.Itoa(os.Getpid()) + "\n")
	for _, file := range claim.locks {
		_, _ = file.WriteAt(pid, 0)
		_ = file.Truncate(int64(len(pid)))
	}
	_ = os.Remove(pidPath(runDir))
	_ = os.WriteFile(pidPath(runDir), pid, 0o644)
	_ = os.Chmod(pidPath(runDir), 0o644)
	return claim, nil
}

// Release removes the socket and the pid file, and gives the folders up.
func (c *Claim) Release() {
	_ = os.Remove(SocketPath(c.runDir))
	_ = os.Remove(pidPath(c.runDir))
	c.unlock()
}

func (c *Claim) unlock() {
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

	for deadline := time.Now().Add(lockPatience); ; time.Sleep(5 * time.Millisecond) {
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || time.Now().After(deadline) {
			break
		}
	}
	defer file.Close()
	if !errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("cannot lock %s: %w; use a local file system", name, err)
	}
	holder, _ := io.ReadAll(io.LimitReader(file, 32))
	return nil, fmt.Errorf("is in use by another whorl agent (pid %s); stop that one", strings.TrimSpace(string(holder)))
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
