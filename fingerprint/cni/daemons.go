package cni

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/unixsock"
)

// refusedRetry is short, because a socket's file comes a moment before its daemon listens.
const refusedRetry = time.Second

// requireSocket is for a plugin that does its work through a daemon.
func (c call) requireSocket(path string) {
	place := c.host.join(path)
	c.found.watch(c.host, place)
	resolved, err := c.host.resolve(place)
	if err == nil {
		err = connect(resolved)
	}
	// A daemon that dies leaves its socket, and no event.
	c.found.recheck = soonest(c.found.recheck, c.candidate.settings.interval)
	errno, _ := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
	case errno == syscall.ENOENT || errno == syscall.ENOTDIR:
		c.faultf("needs its daemon, and the socket %.200s does not exist", place)
	case errno == syscall.ECONNREFUSED:
		c.found.recheck = soonest(c.found.recheck, refusedRetry)
		c.faultf("needs its daemon, and nothing listens on %.200s", place)
	case errno != 0:
		c.doubtf("needs its daemon, and %.200s cannot be tried: %v", place, errno)
	default:
		c.doubtf("needs its daemon, and %.200s cannot be tried: %v", place, err)
	}
}

// connect does not wait for the daemon: the kernel accepts or refuses at once.
func connect(path string) error {
	conn, err := unixsock.Dial(context.Background(), path)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// requireFile reports whether a file that a plugin needs is known to be there.
func (c call) requireFile(path string) bool {
	if c.isHidden(path) {
		return false
	}
	place := c.host.join(path)
	c.found.watch(c.host, place)
	_, err := c.host.stat(place)
	if isUnreadable(err) {
		c.doubtf("needs %.200s, which cannot be looked at: %v", place, err)
	} else if err != nil {
		c.faultf("needs %.200s: %v", place, files.Cause(err))
	}
	return err == nil
}

// isHidden reports whether a file's directory is missing under -root. A container is
// given only some of the machine's directories, so that says nothing about the file.
func (c call) isHidden(path string) bool {
	if c.host.root == "" {
		return false
	}
	place := c.host.join(path)
	c.found.watch(c.host, place)
	_, err := c.host.stat(filepath.Dir(place))
	return errors.Is(err, fs.ErrNotExist)
}
