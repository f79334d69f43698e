package testenv

import (
	"fmt"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// HungMount mounts a file system that never answers on a directory, which it makes
// if need be. The returned function ends it: calls that wait there then fail. It refuses
// to outside [Isolate].
func HungMount(t testing.TB, dir string) (unmount func()) {
	t.Helper()
	if os.Getenv(isolatedVariable) == "" {
		t.Fatal("mounts may be made only inside testenv.Isolate")
	}
	Must(t, os.MkdirAll(dir, 0o755))
	// FUSE waits for a server to read its requests, and nothing does.
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		Skip(t, "cannot open /dev/fuse: "+err.Error())
	}
	Must(t, unix.Mount("hung", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)))
	unmount = sync.OnceFunc(func() {
		Must(t, unix.Close(fd))
		Must(t, unix.Unmount(dir, unix.MNT_DETACH))
	})
	t.Cleanup(unmount)
	return unmount
}
