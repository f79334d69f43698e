// Package host fingerprints the operating system, the kernel and the host name.
package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/machine"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name:     "host",
		Prefixes: []string{"os.", "kernel.", "hostname"},
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			paths := collect.HereAndUnder(s.Root(), "/proc/sys/kernel/hostname")
			for _, path := range append(machine.OSReleaseFiles(), "etc/hostname") {
				paths = append(paths, filepath.Join(s.Root(), path))
			}
			return fingerprint.WithHints(newFingerprinter(setting.Of(s)), fingerprint.Hints{Paths: paths}), nil
		},
	}
}

func newFingerprinter(cfg *setting.All) fingerprint.Fingerprinter {
	return collect.Under(cfg.Root, func(tree *files.Tree, r *collect.Report) error {
		var uname unix.Utsname
		if err := unix.Uname(&uname); err != nil {
			return fmt.Errorf("uname: %w", err)
		}
		kernel := func(file string, running []byte) string {
			return cmp.Or(tree.Value("proc/sys/kernel", file), unix.ByteSliceToString(running))
		}
		r.Set("kernel.name", runtime.GOOS)
		r.Set("kernel.arch", kernel("arch", uname.Machine[:]))
		r.Set("kernel.version", cmp.Or(machine.KernelRelease(tree), unix.ByteSliceToString(uname.Release[:])))
		r.Set("unique.hostname", kernel("hostname", uname.Nodename[:]))
		reportLandlock(r)
		r.Set("os.signals", signalNames())

		release, err := machine.OSRelease(tree)
		if files.Exhausted(err) {
			return err
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			r.Warn("%v", err)
			r.CannotTell("os.name", "os.version")
		}
		r.Set("os.name", release["ID"])
		r.Set("os.version", release["VERSION_ID"])
		return nil
	})
}

func reportLandlock(r *collect.Report) {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	switch errno {
	case 0:
		r.Set("kernel.landlock", fmt.Sprintf("v%d", abi))
	case unix.ENOSYS, unix.EOPNOTSUPP: // not built in, or not enabled
	default: // a seccomp profile forbids the call
		r.CannotTell("kernel.landlock")
	}
}

var signalNames = sync.OnceValue(func() string {
	const firstRealTime = 32
	var names []string
	for signal := unix.Signal(1); signal < firstRealTime; signal++ {
		names = append(names, unix.SignalName(signal))
	}
	return strings.Join(collect.SortedSet(names), ",")
})
