package kmsg

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/testenv"
)

type subscriber struct {
	*Subscription
	t       *testing.T
	mu      sync.Mutex
	records []Record
}

func subscribe(t *testing.T, l *Log) *subscriber {
	s := &subscriber{t: t}
	s.Subscription = l.Subscribe(func(r Record) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.records = append(s.records, r)
	})
	t.Cleanup(s.Close)
	return s
}

func (s *subscriber) sync() *subscriber {
	s.t.Helper()
	testenv.Must(s.t, s.Sync(s.t.Context()))
	return s
}

func (s *subscriber) got() []Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.records)
}

// expect waits for exactly these texts, with "old " before that of an old record.
func (s *subscriber) expect(want ...string) {
	s.t.Helper()
	testenv.Eventually(s.t, "the records have come", func() bool { return len(s.got()) >= len(want) })
	var got []string
	for _, r := range s.got() {
		got = append(got, map[bool]string{true: "old "}[r.Old]+r.Text)
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("got %.200q, want %.200q", got, want)
	}
}

func newLog(t *testing.T, kind uint32) *Log {
	l := New(t.TempDir())
	testenv.Must(t, os.Mkdir(filepath.Dir(l.Path()), 0o755))
	testenv.Must(t, unix.Mknod(l.Path(), kind|0o600, 0))
	return l
}

// write is a writer that comes and goes.
func write(t *testing.T, l *Log, text string) {
	t.Helper()
	file, err := os.OpenFile(l.Path(), os.O_WRONLY|os.O_APPEND, 0)
	testenv.Must(t, err)
	_, err = file.WriteString(text)
	testenv.Must(t, errors.Join(err, file.Close()))
}

func forEachKind(t *testing.T, test func(*testing.T, *Log)) {
	for name, kind := range map[string]uint32{"FIFO": unix.S_IFIFO, "file": unix.S_IFREG} {
		t.Run(name, func(t *testing.T) { test(t, newLog(t, kind)) })
	}
}

func TestEverySubscriberGetsEveryRecordOnce(t *testing.T) {
	forEachKind(t, func(t *testing.T, l *Log) {
		first := subscribe(t, l).sync()
		write(t, l, "6,1,1,-;one\n SUBSYSTEM=pci\n6,2,2,-;t")
		first.expect("one")

		second := subscribe(t, l).sync()
		second.expect("old one")
		write(t, l, "wo\n")
		first.expect("one", "two")
		first.Close()
		write(t, l, "three\n")
		second.expect("old one", "two", "three")
		first.expect("one", "two")
	})
}

func TestAFloodKeepsLittleAndLosesNothing(t *testing.T) {
	forEachKind(t, func(t *testing.T, l *Log) {
		const lines = 50_000
		s := subscribe(t, l).sync()
		write(t, l, strings.Repeat("x", 1<<20)+"\n"+strings.Repeat("6,1,1,-;"+strings.Repeat("y", 50)+"\n", lines))
		s.expect(append([]string{strings.Repeat("x", maxRecord)}, slices.Repeat([]string{strings.Repeat("y", 50)}, lines)...)...)
		s.sync()
		if kept := len(s.follower.file.kept); kept > maxKept/keptOverhead {
			t.Errorf("%d records are kept", kept)
		}
	})
}

func TestAFileThatIsTruncatedOrReplacedIsReadFromItsStart(t *testing.T) {
	l := newLog(t, unix.S_IFREG)
	write(t, l, "a long first line\n")
	s := subscribe(t, l).sync()
	testenv.Must(t, os.Truncate(l.Path(), 0))
	s.sync()
	write(t, l, "second\n")
	s.expect("old a long first line", "second")
	testenv.Must(t, os.Rename(testenv.Write(t, l.Path()+".new", "third\n"), l.Path()))
	s.sync().expect("old a long first line", "second", "old third")
}

func TestALogThatCannotBeReadIsTriedAgain(t *testing.T) {
	l := New(t.TempDir())
	s := subscribe(t, l)
	if err := s.Sync(t.Context()); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "kernelLog.enabled") {
		t.Errorf("with no log, got %v", err)
	}
	testenv.Must(t, os.Mkdir(filepath.Dir(l.Path()), 0o755))
	testenv.Must(t, os.Symlink("/dev/zero", l.Path()))
	if err := s.Sync(t.Context()); !errors.Is(err, errOtherFile) {
		t.Errorf("with another device, got %v", err)
	}
	testenv.Must(t, os.Rename(testenv.Write(t, l.Path()+".new", "one\n"), l.Path()))
	s.sync().expect("old one")
}

// The kernel refuses with EPERM under dmesg_restrict, and so does a container's device filter.
func TestARefusalNamesTheRightThatIsMissing(t *testing.T) {
	for _, errno := range []error{unix.EPERM, unix.EACCES} {
		if text := explain("/dev/kmsg", errno).Error(); !strings.Contains(text, "CAP_SYSLOG") || !strings.Contains(text, "kernelLog.enabled") {
			t.Errorf("got %q", text)
		}
	}
}

func TestNothingRunsWithNoSubscriber(t *testing.T) {
	forEachKind(t, func(t *testing.T, l *Log) {
		for range 2 {
			subscribe(t, l).sync().Close()
			testenv.Eventually(t, "the log's goroutines have ended", func() bool {
				stacks := make([]byte, 1<<20)
				text := string(stacks[:runtime.Stack(stacks, true)])
				return !strings.Contains(text, "kmsg.(*follower)") && !strings.Contains(text, "kmsg.onInput")
			})
		}
	})
}

func TestBootID(t *testing.T) {
	if got := New(testenv.Tree(t, map[string]string{"proc/sys/kernel/random/boot_id": "b1\n"})).BootID(); got != "b1" {
		t.Errorf("got %q", got)
	}
	if New(t.TempDir()).BootID() == "" {
		t.Error("a root with no procfs has no boot id")
	}
}
