package command

import (
	"errors"
	"os"
	"os/signal"
	"runtime"

	"golang.org/x/sys/unix"
)

// The kernel gives orphans to the first thread of process 1, while a child that the program
// starts belongs to the thread that started it. So the first thread is kept for reaping, and
// waits only for its own children. That takes no exit status from an exec.Cmd, whichever
// library or plugin made it.

// Only a lock taken during initialization keeps main on the first thread.
func init() {
	if os.Getpid() == 1 {
		runtime.LockOSThread()
	}
}

// isInit reports whether the caller runs on the first thread of process 1.
func isInit() bool { return unix.Gettid() == 1 }

// reapOrphans never returns.
func reapOrphans() {
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	for {
		pid, err := unix.Wait4(-1, nil, unix.WNOHANG|unix.WNOTHREAD, nil)
		if pid <= 0 && !errors.Is(err, unix.EINTR) {
			<-exits
		}
	}
}
