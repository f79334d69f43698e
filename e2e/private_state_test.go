package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// expectPrivate fails for each file in a directory that another user could read.
func expectPrivate(t *testing.T, dir string) {
	t.Helper()
	testenv.Must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		switch {
		case os.IsNotExist(err): // a temporary file
			return nil
		case err != nil:
			return err
		case info.IsDir() && info.Mode()&0o011 == 0:
			return fs.SkipDir
		case !info.IsDir() && info.Mode()&0o044 != 0:
			t.Errorf("others can read %s", path)
		}
		return nil
	}))
}

func TestPackageFilesArePrivateInAnOpenStateDir(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	testenv.Must(t, os.Mkdir(m.path("state"), 0o755))
	testenv.Must(t, os.Chmod(m.path("state"), 0o755))
	m.configure(`name = "solo", fleet { allow_rollouts = true }`)
	a := m.start()
	m.whorl(0, "rollout", "apply", m.packageFile("1.0.0", "secret", ""))
	a.expect("package.p.state=complete")
	contains(t, m.read("state/packages/p/files/etc/a.conf"), "secret")
	expectPrivate(t, m.path("state"))

	t.Log("what an earlier release left open is closed at the start")
	a.stop()
	testenv.Must(t, os.Chmod(m.path("state/packages"), 0o755))
	m.start()
	expectPrivate(t, m.path("state"))
}
