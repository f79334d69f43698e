// Package files reads and writes files within fixed limits, so that no FIFO,
// device or huge file can hang the agent or exhaust its memory.
package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The limits on every file and directory that whorl reads.
const (
	MaxSize    = 4 << 20
	MaxEntries = 10_000
)

// ErrDanglingLink is not an [fs.ErrNotExist]: something is there, and is broken.
var ErrDanglingLink = errors.New("is a link to a missing file; fix or remove the link")

// Read returns the content of a regular file of at most [MaxSize] bytes. Errors
// read "path: cause".
func Read(path string) ([]byte, error) { return ReadUpTo(path, MaxSize) }

// ReadUpTo is [Read] with another limit, in whole MiB.
func ReadUpTo(path string, limit int) ([]byte, error) {
	data, err := read(path, limit)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, explainMissing(path, err))
	}
	return data, nil
}

// read uses system calls directly: a reload reads hundreds of tiny sysfs files,
// and os.File would add each to the poller and take it out again.
func read(path string, limit int) ([]byte, error) {
	// Check the type before opening, because opening a device can have side effects.
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, err
	}
	if kind := stat.Mode & unix.S_IFMT; kind != unix.S_IFREG {
		return nil, fmt.Errorf("is %s, not a regular file; replace it or move it away", kindName(kind))
	}
	if stat.Size > int64(limit) {
		return nil, tooLarge(limit)
	}
	fd, err := open(unix.AT_FDCWD, path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }()

	// The size is only a hint: procfs says 0 and sysfs says one page.
	size := int(stat.Size)
	switch size {
	case 0:
		size = 2 << 10
	case os.Getpagesize():
		size = 0
	}
	data := make([]byte, 0, size+128)
	for {
		n, err := uninterrupted(func() (int, error) { return unix.Read(fd, data[len(data):cap(data)]) })
		if err != nil || n == 0 {
			return data, err
		}
		if data = data[:len(data)+n]; len(data) > limit {
			return nil, tooLarge(limit)
		}
		if len(data) == cap(data) {
			data = slices.Grow(data, max(len(data), 4096))
		}
	}
}

func open(dir int, path string) (fd int, err error) {
	return uninterrupted(func() (int, error) {
		return unix.Openat(dir, path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	})
}

// readOnce does not check the file's type first, so it is only for sysfs and procfs.
func readOnce(dir int, path string, buffer []byte) (int, error) {
	fd, err := open(dir, path)
	if err != nil {
		return 0, err
	}
	n, err := unix.Read(fd, buffer)
	_ = unix.Close(fd)
	return max(n, 0), err
}

// ReadDir lists a directory of at most [MaxEntries] entries in byte order. Errors
// read "path: cause".
func ReadDir(path string) ([]fs.DirEntry, error) {
	// O_DIRECTORY refuses a FIFO instead of blocking on it. os.OpenFile would offer it to the poller.
	fd, err := uninterrupted(func() (int, error) { return unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0) })
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, explainMissing(path, err))
	}
	dir := os.NewFile(uintptr(fd), path)
	defer func() { _ = dir.Close() }()

	entries, err := dir.ReadDir(MaxEntries + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s: %w", path, Cause(err))
	}
	if len(entries) > MaxEntries {
		return nil, fmt.Errorf("%s: holds more than %d files; move the unneeded ones away", path, MaxEntries)
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, nil
}

// Exhausted reports whether err is about this process running out of something,
// and so says nothing about the file or program that it names.
func Exhausted(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM)
}

// Cause strips the operation and path from an error of package os.
func Cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

func explainMissing(path string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		if info, lstatErr := os.Lstat(path); lstatErr == nil && info.Mode()&fs.ModeSymlink != 0 {
			return ErrDanglingLink
		}
	}
	return err
}

func tooLarge(limit int) error {
	return fmt.Errorf("is larger than the limit of %d MiB; shorten it or move it away", limit>>20)
}

func kindName(kind uint32) string {
	switch kind {
	case unix.S_IFDIR:
		return "a directory"
	case unix.S_IFIFO:
		return "a FIFO"
	case unix.S_IFSOCK:
		return "a socket"
	default:
		return "a device"
	}
}

func uninterrupted(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}
