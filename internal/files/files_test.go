package files

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestReadRefusesWhatIsNotASmallFile(t *testing.T) {
	dir := testenv.Tree(t, map[string]string{
		"dangling": "-> nowhere", "device": "-> /dev/zero", "directory/x": "",
		"full": strings.Repeat("x", MaxSize), "huge": strings.Repeat("x", MaxSize+1),
	})
	testenv.Must(t, unix.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	for name, cause := range map[string]string{
		"dangling": "is a link to a missing file", "device": "is a device", "directory": "is a directory",
		"fifo": "is a FIFO", "huge": "is larger than the limit of 4 MiB", "absent": "no such file",
	} {
		path := filepath.Join(dir, name)
		if _, err := Read(path); err == nil || !strings.HasPrefix(err.Error(), path+": "+cause) {
			t.Errorf("%s: error = %v", name, err)
		}
	}
	if data, err := Read(filepath.Join(dir, "full")); err != nil || len(data) != MaxSize {
		t.Errorf("a file at the limit: %d bytes, %v", len(data), err)
	}
	if _, err := ReadDir(filepath.Join(dir, "fifo")); err == nil {
		t.Error("a FIFO was listed")
	}
}

func TestText(t *testing.T) {
	for _, saved := range []string{"é\nb", "\ufeffé\r\nb", "\ufeff\ufeffé\rb", "\xff\xfe\xe9\x00\r\x00\n\x00b\x00", "\xfe\xff\x00\xe9\x00\n\x00b"} {
		if got := Text([]byte(saved)); string(got) != "é\nb" {
			t.Errorf("%q gives %q", saved, got)
		}
	}
	for _, bad := range []string{"a\ncaf\xe9", "\ufeffa\r\ncaf\xe9", "a\rb\x00"} {
		if err := CheckUTF8(Text([]byte(bad))); err == nil || !strings.Contains(err.Error(), "line 2") {
			t.Errorf("%q gives %v", bad, err)
		}
	}
}

func TestReadSecret(t *testing.T) {
	dir := testenv.Tree(t, map[string]string{"good": "\ufeff\r\n s3cret \r\n\r\n", "empty": "\n", "two": "s3cret\ns3cret", "latin1": "s3cret\xe9"})
	if got, err := ReadSecret(filepath.Join(dir, "good")); got != "s3cret" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	for _, name := range []string{"empty", "two", "latin1"} {
		if _, err := ReadSecret(filepath.Join(dir, name)); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: error = %v", name, err)
		}
	}
}

func TestReplaceClearsWhatACrashLeft(t *testing.T) {
	dir := testenv.Tree(t, map[string]string{"f": "old", ".f.tmp": "half"})
	testenv.Must(t, Replace(filepath.Join(dir, "f"), []byte("new"), 0o640))
	entries, err := os.ReadDir(dir)
	if got := testenv.Read(t, filepath.Join(dir, "f")); got != "new" || len(entries) != 1 || err != nil {
		t.Errorf("content %q among %v, %v", got, entries, err)
	}
}
