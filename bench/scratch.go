package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// scratch holds the agents' directories. whorl watches every directory on the way to one,
// so under a shared /tmp other programs' files would keep it from being idle.
const scratch = "/var/tmp"

// mountScratch puts a new temporary directory at [scratch], in this namespace only.
func mountScratch() (cleanUp func(), err error) {
	dir, err := os.MkdirTemp("", "whorl-bench-")
	if err != nil {
		return nil, err
	}
	if err := syscall.Mount(dir, scratch, "", syscall.MS_BIND, ""); err != nil {
		return nil, errors.Join(fmt.Errorf("mounting %s on %s: %w", dir, scratch, err), os.Remove(dir))
	}
	return func() {
		_ = syscall.Unmount(scratch, syscall.MNT_DETACH)
		_ = os.RemoveAll(dir)
	}, nil
}

func cleanUpOnInterrupt(cleanUp func()) {
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, syscall.SIGINT, syscall.SIGTERM)
	<-interrupted
	cleanUp()
	os.Exit(2)
}

// newMemoryDir makes a tmpfs for simulated nodes, which would each have a disk of their own.
func newMemoryDir() (dir string, unmount func(), err error) {
	if dir, err = os.MkdirTemp(scratch, ""); err != nil {
		return "", nil, err
	}
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, ""); err != nil {
		return "", nil, fmt.Errorf("mounting a tmpfs on %s: %w", dir, err)
	}
	return dir, func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) }, nil
}
