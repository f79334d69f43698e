package watch

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type hints = map[string]fingerprint.Hints

type recorder struct {
	*Watcher
	log bytes.Buffer // written under the watcher's lock

	mu        sync.Mutex
	refreshes map[string]int
}

func watching(t *testing.T, targets hints) *recorder {
	r := &recorder{refreshes: map[string]int{}}
	r.Watcher = New(hclog.New(&hclog.LoggerOptions{Output: &r.log}), func(name, trigger string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.refreshes[name]++
		r.refreshes[name+" "+trigger]++
	})
	r.set(t, targets)
	t.Cleanup(r.Close)
	return r
}

func (r *recorder) set(t *testing.T, targets hints) {
	r.Set(slices.Collect(maps.Keys(targets)), time.Hour)
	for name, hints := range targets {
		_, err := r.Prepare(t.Context(), name, hints)
		testenv.Must(t, err)
	}
}

func (r *recorder) count(refresh string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.refreshes[refresh]
}

func (r *recorder) await(t *testing.T, refresh string, change func()) {
	t.Helper()
	before := r.count(refresh)
	change()
	testenv.Eventually(t, "a refresh by "+refresh, func() bool { return r.count(refresh) > before })
}

// overflow floods twice while the watcher cannot read, and wants one warning.
func (r *recorder) overflow(t *testing.T, flood func()) {
	t.Helper()
	for range 2 {
		r.await(t, "bystander overflow", func() {
			r.Watcher.mu.Lock()
			defer r.Watcher.mu.Unlock()
			flood()
		})
	}
	r.Watcher.mu.Lock()
	defer r.Watcher.mu.Unlock()
	if strings.Count(r.log.String(), "events were lost") != 1 {
		t.Errorf("log:\n%s", &r.log)
	}
}

func TestOnlyTheTargetConcernedRuns(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	dir, wake := t.TempDir(), make(chan struct{})
	r := watching(t, hints{
		"file": {Paths: []string{dir + "/a"}}, "links": {Network: true}, "devices": {Subsystems: []string{"net"}}, "own": {Wake: wake},
		"bystander": {Paths: []string{dir + "/b"}, Subsystems: []string{"no-such-subsystem"}},
	})
	r.await(t, "file inotify", func() { testenv.Write(t, dir+"/a", "x") })
	r.await(t, "own wake", func() { wake <- struct{}{} })
	r.await(t, "links netlink", func() { testenv.IP(t, "addr add 192.0.2.1/24 dev lo") })
	r.await(t, "devices uevent", func() { testenv.IP(t, "link add br0 type bridge") })
	if r.count("bystander") != 0 {
		t.Errorf("refreshes: %v", r.refreshes)
	}
}

func TestWatchesDoNotPileUp(t *testing.T) {
	dir := t.TempDir()
	r := watching(t, hints{"a": {Paths: []string{dir}}})
	watches := func() int {
		return strings.Count(testenv.Read(t, fmt.Sprint("/proc/self/fdinfo/", r.inotify.fd)), "inotify wd:")
	}
	before := watches()
	for i := range 20 {
		path := filepath.Join(dir, strconv.Itoa(i))
		testenv.Must(t, os.Mkdir(path, 0o755))
		r.set(t, hints{"a": {Paths: []string{path}}})
	}
	if watches() != before+1 {
		t.Errorf("%d watches became %d", before, watches())
	}
	if r.Set(nil, time.Hour); watches() != 0 {
		t.Errorf("%d watches are left", watches())
	}
}

func TestAnInotifyOverflow(t *testing.T) {
	limit, err := strconv.Atoi(strings.TrimSpace(testenv.Read(t, "/proc/sys/fs/inotify/max_queued_events")))
	testenv.Must(t, err)
	dir := testenv.Tree(t, map[string]string{"0": "", "1": ""})
	r := watching(t, hints{"file": {Paths: []string{dir}}, "bystander": {}})
	r.overflow(t, func() {
		for i := range limit + 1 { // two files, because the kernel merges repeats
			testenv.Must(t, os.Chmod(filepath.Join(dir, strconv.Itoa(i%2)), 0o600))
		}
	})
	r.await(t, "file inotify", func() { testenv.Write(t, dir+"/new", "") })
}

func TestNetlinkDropsMessages(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	r := watching(t, hints{"links": {Network: true}, "bystander": {}})
	r.overflow(t, func() {
		testenv.IP(t, strings.Repeat("route add 192.0.2.0/24 dev lo\nroute del 192.0.2.0/24 dev lo\n", 3000))
	})
	testenv.Eventually(t, "the queue is empty", func() bool {
		r.Watcher.mu.Lock()
		defer r.Watcher.mu.Unlock()
		return !r.network.isReady()
	})
	r.await(t, "links netlink", func() { testenv.IP(t, "addr add 192.0.2.1/24 dev lo") })
}

func TestALossLastsUntilTheQueueIsEmpty(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	r := watching(t, hints{"bystander": {}})
	s, err := openStream(openRouteEvents, unix.POLLIN)
	testenv.Must(t, err)
	defer s.closeDescriptors()
	testenv.Must(t, unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 1<<20)) // more than one batch
	testenv.IP(t, strings.Repeat("route add 192.0.2.0/24 dev lo\nroute del 192.0.2.0/24 dev lo\n", 3000))
	batches := 0
	for ; s.isReady(); batches++ {
		r.drain("netlink", s, make([]byte, 4096), r.onNetwork)
	}
	if got := r.count("bystander overflow"); batches < 2 || got != batches {
		t.Errorf("%d of %d batches were taken for a loss", got, batches)
	}
}

func TestPollsAreJitteredAndKeepTheirIntervals(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		r := watching(t, hints{"usual": {}, "brisk": {Interval: time.Minute}})
		time.Sleep(100 * time.Hour)
		if usual, brisk := r.count("usual poll"), r.count("brisk poll"); usual <= 100 || usual > 111 || brisk <= 6000 || brisk > 6666 {
			t.Errorf("%d hourly and %d minutely polls in 100 hours", usual, brisk)
		}
	})
}

func TestMountsAndTheHostName(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	dir := testenv.Tree(t, map[string]string{"a b/c/f": "", "other/f": ""})
	under := fingerprint.Hints{Paths: []string{dir + "/a b/c"}}
	r := watching(t, hints{"under": under, "table": {Paths: []string{ownMounts}}, "name": {Paths: []string{"/proc/sys/kernel/hostname"}}, "bystander": {Paths: []string{dir + "/other"}}})
	r.await(t, "name hostname", func() { testenv.Must(t, unix.Sethostname([]byte("alpha"))) })
	r.await(t, "table mount", func() {
		r.await(t, "under mount", func() { testenv.Must(t, unix.Mount("tmpfs", dir+"/a b", "tmpfs", 0, "")) })
	})
	_, prepareErr := r.Prepare(t.Context(), "under", under)
	testenv.Must(t, prepareErr)
	r.await(t, "under inotify", func() { testenv.Write(t, dir+"/a b/c/f", "on the new mount") })
	r.await(t, "under mount", func() { testenv.Must(t, unix.Unmount(dir+"/a b", 0)) })
	if r.count("bystander") != 0 {
		t.Errorf("refreshes: %v", r.refreshes)
	}
}
