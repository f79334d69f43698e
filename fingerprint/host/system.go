package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// System is the fingerprinter named "host": os.*, kernel.* and unique.hostname.
func System(cfg *setting.All) fingerprint.Fingerprinter {
	return reading(cfg, func(tree *files.Tree, r *report) error {
		var uname unix.Utsname
		if err := unix.Uname(&uname); err != nil {
			return fmt.Errorf("uname: %w", err)
		}
		kernel := func(file string, running []byte) string {
			return cmp.Or(tree.Value("proc/sys/kernel", file), unix.ByteSliceToString(running))
		}
		r.set("kernel.name", runtime.GOOS)
		r.set("kernel.arch", kernel("arch", uname.Machine[:]))
		r.set("kernel.version", kernel("osrelease", uname.Release[:]))
		r.set("unique.hostname", kernel("hostname", uname.Nodename[:]))
		r.set("kernel.landlock", landlockABI())
		r.set("os.signals", signalNames())

		release, err := readOSRelease(tree)
		if files.Exhausted(err) {
			return err
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			r.warn("%v", err)
		}
		r.set("os.name", release["ID"])
		r.set("os.version", release["VERSION_ID"])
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
	return strings.Join(sortedSet(names), ",")
}
