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

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name:     "host",
		Prefixes: []string{"os.", "kernel.", "hostname"},
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			var paths []string
			for _, path := range []string{"etc/os-release", "usr/lib/os-release", "etc/hostname"} {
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
		r.Set("kernel.version", kernel("osrelease", uname.Release[:]))
		r.Set("unique.hostname", kernel("hostname", uname.Nodename[:]))
		r.Set("kernel.landlock", landlockABI())
		r.Set("os.signals", signalNames())

		release, err := readOSRelease(tree)
		if files.Exhausted(err) {
			return err
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			r.Warn("%v", err)
		}
		r.Set("os.name", release["ID"])
		r.Set("os.version", release["VERSION_ID"])
		return nil
	})
}

func landlockABI() string {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return ""
	}
	return fmt.Sprintf("v%d", abi)
}

func signalNames() string {
	const firstRealTime = 32
	var names []string
	for signal := unix.Signal(1); signal < firstRealTime; signal++ {
		names = append(names, unix.SignalName(signal))
	}
	return strings.Join(collect.SortedSet(names), ",")
}
