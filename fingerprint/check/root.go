package check

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/mountinfo"
)

const (
	// hostTable is that of process 1, since whorl's own may be a read-only view.
	hostTable = "proc/1/mountinfo"
	// maxTable leaves room for the mounts of many containers.
	maxTable = 64 << 20
)

// location is a path with its links followed inside the root.
type location struct {
	here   string // as whorl sees it
	onHost string
	root   string // with its own links followed
}

func (s *spec) underRoot() bool { return filepath.Clean(s.root) != "/" }

func (s *spec) hung() error { return fmt.Errorf("%s: %w", s.path, files.ErrHung) }

// locate may never return, so it must run under a guard. The path need not exist.
func (s *spec) locate() (location, error) {
	root, err := filepath.EvalSymlinks(s.root)
	if err != nil {
		return location{}, fmt.Errorf("-root %s: %w", s.root, files.Cause(err))
	}
	// The kernel can follow links that lead to no path, such as /proc/1/root.
	if !s.underRoot() && s.kind() != "mount" {
		return location{s.path, s.path, root}, nil
	}
	here, err := securejoin.SecureJoin(root, s.path)
	if err != nil {
		return location{}, fmt.Errorf("%s: %w", s.path, files.Cause(err))
	}
	relative, err := filepath.Rel(root, here)
	return location{here, filepath.Join("/", relative), root}, err
}

// atPath judges the check's path, and cannot tell if that takes longer than the timeout.
// Judge may outlive the run, so it must use nothing that a reload changes.
func (c *check) atPath(ctx context.Context, judge func(*spec, location) verdict) verdict {
	type answer struct {
		verdict
		resolved string
	}
	s := c.spec
	a, err := files.Guarded(ctx, &c.guard, s.path, func() (answer, error) {
		at, err := s.locate()
		if err != nil {
			return answer{verdict: cannotTell(err)}, nil
		}
		return answer{judge(s, at), at.here}, nil
	})
	if err != nil {
		return cannotTell(s.hung())
	}
	c.resolved = a.resolved
	return a.verdict
}

// missing is the verdict on a path that whorl does not find.
func (s *spec) missing(at location) verdict {
	if err := s.reaches(at); err != nil {
		return cannotTell(err)
	}
	return fail("%s does not exist", s.path)
}

func isMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, files.ErrDanglingLink)
}

// reaches returns an error if whorl sees another file system at a location than the host
// does, as in a container that was given only some of the host's directories. A root with
// no real procfs is taken as it is.
func (s *spec) reaches(at location) error {
	table := filepath.Join(at.root, hostTable)
	var stat unix.Statfs_t
	if isProcfs := at.root != "/" && unix.Statfs(table, &stat) == nil && stat.Type == unix.PROC_SUPER_MAGIC; !isProcfs {
		return nil
	}
	host, hostErr := readTable(table)
	own, ownErr := readTable(collect.MountTable)
	if err := errors.Join(hostErr, ownErr); err != nil {
		return err
	}
	if mountinfo.Holding(host, at.onHost).Device != mountinfo.Holding(own, at.here).Device {
		return s.unreachable()
	}
	return nil
}

func (s *spec) unreachable() error {
	return fmt.Errorf("%s cannot be reached under -root; mount the host's at %s", s.path, filepath.Join(s.root, s.path))
}

func readTable(path string) ([]mountinfo.Mount, error) {
	table, err := files.ReadUpTo(path, maxTable)
	if err != nil {
		return nil, fmt.Errorf("cannot read the mount table: %w", err)
	}
	mounts := mountinfo.Parse(string(table))
	if len(mounts) == 0 {
		return nil, fmt.Errorf("the mount table %s lists no mount", path)
	}
	return mounts, nil
}

func (c *check) watchedPaths() []string {
	switch c.kind() {
	case "mount", "disk": // not their own path, which may not answer
		return []string{collect.MountTable, filepath.Join(c.root, hostTable)}
	case "read":
		return c.ways("")
	case "sysctl": // procfs sends no events, but for a few files that the watcher knows
		return []string{filepath.Join(c.root, c.path)}
	case "file", "socket":
		// A child that is never there has the way to the path watched, but not its content.
		return c.ways("/.whorl-check")
	case "kernel_log": // once there is one, its reader is told of each line
		if c.kernelLog.missing {
			return []string{c.kernelLog.log.Path()}
		}
	}
	return nil
}

// ways adds where the path last led, since the watcher follows an absolute link out of the root.
func (c *check) ways(suffix string) []string {
	paths := []string{filepath.Join(c.root, c.path) + suffix}
	if c.resolved != "" && c.underRoot() {
		paths = append(paths, c.resolved+suffix)
	}
	return slices.Compact(paths)
}

func exists(path string) error {
	_, err := os.Stat(path)
	return files.Cause(err)
}
