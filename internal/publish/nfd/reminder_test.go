package nfd

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// readAsNFD reads a file at an event in its directory, and then drops the events of a
// whole second, which is NFD at its worst. It starts as if it had just read.
func readAsNFD(t *testing.T, path string) (lastRead func() string) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	testenv.Must(t, err)
	events := os.NewFile(uintptr(fd), "inotify")
	t.Cleanup(func() { _ = events.Close() })
	_, err = unix.InotifyAddWatch(fd, filepath.Dir(path), unix.IN_CREATE|unix.IN_MODIFY|unix.IN_DELETE|unix.IN_MOVE|unix.IN_ATTRIB)
	testenv.Must(t, err)

	var text atomic.Pointer[string]
	text.Store(new(""))
	go func() {
		for readAt, buffer := time.Now(), make([]byte, 4096); ; {
			if _, err := events.Read(buffer); err != nil {
				return
			}
			if time.Since(readAt) > time.Second {
				readAt = time.Now()
				data, _ := os.ReadFile(path)
				text.Store(new(string(data)))
			}
		}
	}()
	return func() string { return *text.Load() }
}

func TestNFDLearnsOfAChangeWhoseEventsItDropped(t *testing.T) {
	path := filepath.Join(t.TempDir(), "whorl")
	lastRead := readAsNFD(t, path)
	nfd := &nfdTarget{path: path}

	testenv.Must(t, nfd.Write(t.Context(), nil, map[string]string{"whorl.node/a": "1"}))
	testenv.Must(t, nfd.Write(t.Context(), nil, map[string]string{"whorl.node/a": "2"}))
	testenv.Eventually(t, "NFD reads the last write", func() bool { return strings.Contains(lastRead(), "a=2") })

	testenv.Must(t, nfd.Write(t.Context(), nil, nil))
	nfd.Close()
	testenv.Eventually(t, "NFD sees the removal", func() bool { return lastRead() == "" })
}
