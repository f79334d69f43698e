package check

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/mountinfo"
)

func (c *check) checkMount(ctx context.Context) verdict {
	s := c.spec
	table := filepath.Join(s.root, hostTable)
	mounts, err := files.Guarded(ctx, &c.guard, table, func() ([]mountinfo.Mount, error) { return readTable(table) })
	if err != nil {
		return cannotTell(err)
	}
	// A call may stay stuck on a mount that has been detached. With the id in the key, that
	// does not keep the mount that replaced it from being asked.
	key := s.path + " on mount " + mountinfo.Holding(mounts, filepath.Clean(s.path)).ID
	v, err := files.Guarded(ctx, &c.guard, key, func() (verdict, error) { return judgeMount(s, mounts), nil })
	if err != nil {
		return fail("%s does not answer within %s", s.path, s.timeout)
	}
	return v
}

func judgeMount(s *spec, mounts []mountinfo.Mount) verdict {
	at, err := s.locate()
	if err == nil {
		// Unlike stat, statfs is never answered from a cache. It also sets off an automount.
		err = statfs(at.here, new(unix.Statfs_t))
	} else if at = (location{onHost: filepath.Clean(s.path)}); !isBroken(err) {
		return cannotTell(err)
	}
	mount := mountinfo.Holding(mounts, at.onHost)
	if mount.Type == "autofs" {
		if mounts, err := readTable(filepath.Join(s.root, hostTable)); err == nil {
			mount = mountinfo.Holding(mounts, at.onHost)
		}
	}
	// ext4 shows the last two, and still "rw", after an error has stopped it.
	readOnly := slices.ContainsFunc(strings.Split(mount.Options, ","), func(option string) bool {
		return option == "ro" || option == "emergency_ro" || option == "shutdown"
	})
	switch {
	case mount.Point != at.onHost, mount.Type == "autofs":
		return fail("nothing is mounted at %s", s.path)
	case readOnly:
		return fail("%s is mounted read-only", s.path)
	case isBroken(err):
		errno, _ := errors.AsType[unix.Errno](err)
		return fail("%s answers with an error: %v", s.path, errno)
	case isMissing(err):
		return cannotTell(s.unreachable())
	case err != nil:
		return cannotTell(fmt.Errorf("%s: %w", s.path, err))
	}
	if err := s.reaches(at); err != nil {
		return cannotTell(err)
	}
	return pass()
}

// isBroken reports whether an error is the file system's own, such as a stale NFS handle,
// and not one of the path or of whorl's rights and limits.
func isBroken(err error) bool {
	return err != nil && !isMissing(err) && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.ELOOP) &&
		!errors.Is(err, unix.ENAMETOOLONG) && !files.Exhausted(err)
}

// statfs goes on after a signal, which network file systems let interrupt it.
func statfs(path string, stat *unix.Statfs_t) error {
	for {
		if err := unix.Statfs(path, stat); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
