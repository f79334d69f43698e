package cni

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/whorl-agent/whorl/internal/files"
)

// host reads files as the machine's runtime sees them. Under -root, an absolute link
// leads to a file in the root.
type host struct {
	root string // "" for the agent's own
}

func newHost(root string) host {
	if root == "" || filepath.Clean(root) == "/" {
		return host{}
	}
	if absolute, err := filepath.Abs(root); err == nil {
		root = absolute
	}
	return host{root}
}

// join returns the place of a path that a network's file names.
func (h host) join(path string) string { return filepath.Join(h.root, filepath.Join("/", path)) }

// isPartial reports whether the root is a running machine's, as a container sees it. A
// container is given only some of its directories.
func (h host) isPartial() bool {
	_, err := os.Stat(h.join("/proc/1"))
	return h.root != "" && err == nil
}

// shares reports whether a path leads to the same file inside the root and outside it.
func (h host) shares(path string) bool {
	inside, _ := h.stat(h.join(path))
	outside, _ := os.Stat(path)
	return os.SameFile(inside, outside)
}

// resolve returns where path leads. One outside the root is left to the kernel.
func (h host) resolve(path string) (string, error) {
	inside, ok := strings.CutPrefix(path, h.root+"/")
	if h.root == "" || !ok {
		return path, nil
	}
	resolved, err := securejoin.SecureJoin(h.root, inside)
	if err != nil {
		return path, files.Cause(err)
	}
	return resolved, nil
}

func (h host) stat(path string) (fs.FileInfo, error) {
	resolved, err := h.resolve(path)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(resolved)
	return info, files.Cause(err)
}

func (h host) isLink(path string) bool {
	dir, _ := h.resolve(filepath.Dir(path))
	_, err := os.Readlink(filepath.Join(dir, filepath.Base(path)))
	return err == nil
}

func (h host) read(path string) ([]byte, error) { return through(h, path, files.Read) }

func (h host) readDir(path string) ([]fs.DirEntry, error) { return through(h, path, files.ReadDir) }

// through reads where path leads. Errors read "path: cause".
func through[T any](h host, path string, read func(string) (T, error)) (content T, err error) {
	resolved, err := h.resolve(path)
	if err == nil {
		if content, err = read(resolved); err == nil || resolved == path {
			return content, err
		}
		err = errors.Unwrap(err)
	}
	if errors.Is(err, fs.ErrNotExist) && h.isLink(path) {
		err = files.ErrDanglingLink
	}
	return content, fmt.Errorf("%s: %w", path, err)
}

// isTransient reports whether a failure to look at a path says nothing about what is
// there, as with EIO or a stale NFS handle.
func isTransient(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return false
	}
	switch errno {
	case syscall.ENOENT, syscall.ENOTDIR, syscall.EACCES, syscall.EPERM, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EINVAL:
		return false
	default:
		return true
	}
}

// isUnreadable reports whether a runtime, which is root, might read what whorl could not.
func isUnreadable(err error) bool { return errors.Is(err, fs.ErrPermission) || isTransient(err) }
