//go:build handoversteps

package handover

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// reached freezes the process at the step that a test names, until SIGCONT.
func reached(step string) {
	if os.Getenv("WHORL_TEST_FREEZE_AT") == step {
		_ = os.Unsetenv("WHORL_TEST_FREEZE_AT")
		// Sent to this very thread, it takes effect before the call returns.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSTOP)
	}
}
