package subprocess

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/files"
)

// Go starts a child with vfork. While the child waits in chdir or execve, the thread that
// started it cannot be stopped, so the next garbage collection freezes the whole process.
// This file keeps those two calls away from mounts that may not answer.

const shell = "/bin/sh"

// program is what was read from a program's file.
type program struct {
	readable  bool
	firstLine string
	// remote is set if it, its interpreter or its directory is on a file system that a server answers for.
	remote bool
}

// inspect fails only if a file system does not answer. Other faults are for execve to find.
func inspect(ctx context.Context, path, dir string) (program, error) {
	var p program
	if dir != "" {
		remote, err := files.Bounded(ctx, dir, func() (bool, error) { return isRemote(dir), nil })
		if p.remote = remote; err != nil {
			return p, err
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
	}
	found, err := files.Bounded(ctx, path, func() (program, error) { return readProgram(path), nil })
	found.remote = found.readable && (found.remote || p.remote)
	if interpreter := interpreterOf(found.firstLine); err == nil && interpreter != "" {
		p, err = files.Bounded(ctx, interpreter, func() (program, error) { return readProgram(interpreter), nil })
		found.remote = p.readable && (found.remote || p.remote)
	}
	return found, err
}

func readProgram(path string) program {
	remote := isRemote(path)
	// Opening a device can have side effects.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return program{}
	}
	file, err := os.Open(path)
	if err != nil {
		return program{}
	}
	defer file.Close()
	head := make([]byte, 256) // as much as the kernel reads
	size, _ := file.Read(head)
	line, _, _ := strings.Cut(string(head[:size]), "\n")
	runs := strings.HasPrefix(line, "#!") || strings.HasPrefix(line, elfMagic)
	return program{readable: true, firstLine: line, remote: remote && runs}
}

func isRemote(path string) bool {
	const lustre, gpfs, beegfs = 0x0bd00bd0, 0x47504653, 0x19830326
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && slices.Contains([]int64{
		unix.NFS_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC,
		unix.V9FS_MAGIC, unix.AFS_FS_MAGIC, unix.AFS_SUPER_MAGIC, lustre, gpfs, beegfs,
	}, fs.Type)
}

// execThroughShell has a local shell make the two calls, since a server that has just
// answered may not answer again. The arguments stay arguments, and the process id stays.
func execThroughShell(cmd *exec.Cmd) {
	// In another process, /proc/self/exe is another program.
	if strings.HasPrefix(cmd.Path, "/proc/") || !readProgram(shell).readable {
		return
	}
	cmd.Args = slices.Concat([]string{"sh", "-c", `cd -- "$1" && shift && exec "$@"`, "sh", cmp.Or(cmd.Dir, "."), cmd.Path}, cmd.Args[1:])
	cmd.Path, cmd.Dir = shell, ""
}
