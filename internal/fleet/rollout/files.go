package rollout

import (
	"errors"
	"os"
	"path/filepath"
)

// privateDirMode keeps packages' files from other users, whatever the mode of state_dir. The
// files and directories inside have the usual modes, since a step's cp passes those on.
const privateDirMode = 0o700

func packagesDir(stateDir string) string { return filepath.Join(stateDir, "packages") }

func makePrivate(dir string) error {
	return errors.Join(os.MkdirAll(dir, privateDirMode), os.Chmod(dir, privateDirMode))
}

// writeFiles gives each run a fresh directory, whatever an earlier step did to it.
func writeFiles(filesDir string, contents map[string]string) error {
	if err := errors.Join(os.RemoveAll(filesDir), os.MkdirAll(filesDir, 0o755)); err != nil {
		return err
	}
	// Parse has checked the names, but a record can be written by other means.
	root, err := os.OpenRoot(filesDir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, content := range contents {
		if err := errors.Join(root.MkdirAll(filepath.Dir(name), 0o755), root.WriteFile(name, []byte(content), 0o644)); err != nil {
			return err
		}
	}
	return nil
}
