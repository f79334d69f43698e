package main

import (
	"os"
	"runtime"
	"syscall"
)

// namespace is a thread in a network namespace of its own. The programs that it
// starts and the sockets that it opens stay there.
type namespace struct {
	jobs    chan func() error
	results chan error
}

func newNamespace() (*namespace, error) {
	ns := &namespace{make(chan func() error), make(chan error)}
	go ns.serve(make(chan struct{}))
	return ns, ns.run(func() error {
		if err := syscall.Unshare(syscall.CLONE_NEWNET | syscall.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		// sysfs lists the links of the network namespace that mounted it.
		if err := syscall.Mount("isolated", "/sys", "sysfs", 0, ""); err != nil {
			return os.NewSyscallError("mount", err)
		}
		return ip("link set lo up\n")
	})
}

// serve returns with its thread locked, so that Go ends the thread.
func (ns *namespace) serve(locked chan<- struct{}) {
	runtime.LockOSThread()
	if syscall.Gettid() == os.Getpid() {
		// The first thread cannot end, and /proc/self shows its namespaces. While it is
		// locked here, the next goroutine gets another.
		defer runtime.UnlockOSThread()
		next := make(chan struct{})
		go ns.serve(next)
		<-next
		close(locked)
		return
	}
	close(locked)
	for job := range ns.jobs {
		ns.results <- job()
	}
}

func (ns *namespace) run(job func() error) error {
	ns.jobs <- job
	return <-ns.results
}

func (ns *namespace) close() { close(ns.jobs) }
