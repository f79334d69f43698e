package testenv

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Read returns a file's content.
func Read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	Must(t, err)
	return string(data)
}

// Write writes a file in place, making its directories, and returns its path.
func Write(t testing.TB, path, content string) string {
	t.Helper()
	return write(t, path, content, 0o644)
}

// Script writes an executable shell script and returns its path.
func Script(t testing.TB, path, body string) string {
	t.Helper()
	return Executable(t, path, "#!/bin/sh\n"+body+"\n")
}

// Executable is [Write] for a file that will be run.
func Executable(t testing.TB, path, content string) string {
	t.Helper()
	// A child forked by a parallel test would inherit the open descriptor and
	// make the script "text file busy".
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return write(t, path, content, 0o755)
}

// Tree builds a directory from contents by relative path, and returns it. Content
// that starts with "-> " makes a symbolic link.
func Tree(t testing.TB, contents map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range contents {
		path := filepath.Join(root, name)
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
			Must(t, os.Symlink(target, path))
		} else {
			Write(t, path, content)
		}
	}
	return root
}

// IP runs lines of arguments to ip(8). It refuses to outside [Isolate].
func IP(t testing.TB, lines ...string) {
	t.Helper()
	if os.Getenv(isolatedVariable) == "" {
		t.Fatal("links may be changed only inside testenv.Isolate")
	}
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("ip: %v: %s", err, out)
	}
}

// Alive reports whether a process exists and is not a zombie.
func Alive(pid string) bool {
	stat, err := os.ReadFile(filepath.Join("/proc", strings.TrimSpace(pid), "stat"))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func write(t testing.TB, path, content string, perm fs.FileMode) string {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.WriteFile(path, []byte(content), perm))
	return path
}
