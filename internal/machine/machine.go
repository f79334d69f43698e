// Package machine knows where Linux describes each part of a machine, and in what form.
// whorl's own sources and its stand-in for Node Feature Discovery both read through it.
//
// Devices are read file by file, on demand, since a server has hundreds and each caller
// needs other files. A failed read is kept in the [files.Tree].
package machine

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/files"
)

// A Device is a directory in sysfs.
type Device struct {
	Name string
	tree *files.Tree
	dir  string // the one that lists it
}

// Find reads one of the device's files.
func (d Device) Find(file string) (value string, found bool) { return d.tree.Find(d.dir, d.Name, file) }

// Value is [Device.Find], with "" for a file that was not read.
func (d Device) Value(file string) string { return d.tree.Value(d.dir, d.Name, file) }

// Inode tells a device from an earlier one of the same name. It is 0 if the device is gone.
func (d Device) Inode() uint64 {
	info, err := os.Lstat(d.tree.Path(d.dir, d.Name))
	if err != nil {
		return 0
	}
	return info.Sys().(*syscall.Stat_t).Ino
}

// IsVirtual reports whether no hardware is behind a network link or a block device.
func (d Device) IsVirtual() bool { return !d.tree.Exists(d.dir, d.Name, "device") }

func list[T ~struct{ Device }](tree *files.Tree, dir string) (devices []T, found bool) {
	names, found := tree.List(dir)
	for _, name := range names {
		devices = append(devices, T{Device{name, tree, dir}})
	}
	return devices, found
}

// IsSysfs reports whether a directory is the kernel's own, rather than one of plain files.
func IsSysfs(tree *files.Tree, dir string) bool {
	var volume unix.Statfs_t
	return unix.Statfs(tree.Path(dir), &volume) == nil && volume.Type == unix.SYSFS_MAGIC
}
