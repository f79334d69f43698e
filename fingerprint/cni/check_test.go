package cni

import (
	"errors"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestNoProcessesLeftIsNoVerdict(t *testing.T) {
	testenv.Root(t)
	var limit unix.Rlimit
	testenv.Must(t, unix.Getrlimit(unix.RLIMIT_NPROC, &limit))
	testenv.Must(t, unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Max: limit.Max}))
	defer func() { testenv.Must(t, unix.Setrlimit(unix.RLIMIT_NPROC, &limit)) }()

	for name, version := range map[string]string{"STATUS": "1.1.0", "cni_network probe": "1.0.0"} {
		t.Run(name, func(t *testing.T) {
			n, err := parseSingle("n.conf", []byte(`{"name":"n","type":"true","cniVersion":"`+version+`"}`))
			testenv.Must(t, err)
			// Root is exempt from the limit, so this one thread gives that up, and ends with the test.
			runtime.LockOSThread()
			const nobody = 65534
			if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, nobody, nobody, 0); errno != 0 {
				testenv.Skip(t, "cannot change user: "+errno.Error())
			}
			c := &candidate{network: n, settings: networkSettings{probe: &setting.Probe{Command: []string{"/bin/true"}}}}
			if reason, err := newChecker(nil).check(t.Context(), target{candidate: c, path: []string{"/bin"}}); !errors.Is(err, syscall.EAGAIN) {
				t.Errorf("reason = %q, error = %v", reason, err)
			}
		})
	}
}
