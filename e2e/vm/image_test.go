//go:build vm

package vm

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// buildImage returns a kernel, and an initramfs with today's whorl in it.
func buildImage(t *testing.T, arch string) (kernel, initramfs string) {
	for _, program := range []string{"apt-get", "cpio", "depmod"} {
		testenv.Program(t, program)
	}
	image := output(t, exec.Command("./build-image", arch))

	root := t.TempDir()
	testenv.Must(t, os.CopyFS(root, os.DirFS("testdata/root")))
	// With no build tags, the packages compiled for the soak test are used again.
	build := exec.Command("go", "build", "-ldflags", "-s -w", "-o", filepath.Join(root, "bin/whorl"), ".")
	// Go turns cgo off for another architecture.
	build.Dir, build.Env = testenv.Repo(), append(os.Environ(), "GOARCH="+arch)
	output(t, build)

	// The kernel unpacks one archive after another.
	initramfs = filepath.Join(t.TempDir(), "initramfs")
	pack := exec.Command("sh", "-ec", `{ cat "$1"; find . | cpio --quiet --create --format newc --owner 0:0; } >"$2"`,
		"sh", filepath.Join(image, "root.cpio"), initramfs)
	pack.Dir = root
	output(t, pack)
	return filepath.Join(image, "vmlinuz"), initramfs
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var log strings.Builder
	cmd.Stderr = &log
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &log)
	}
	return strings.TrimSpace(string(out))
}
