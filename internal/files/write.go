package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Replace puts data at path so that a reader, or a restart after a power cut,
// finds either the old content or the new. One writer at a time may call it for
// a path.
func Replace(path string, data []byte, perm fs.FileMode) error {
	dir, name := filepath.Split(path)
	// The dot hides it from programs that read the directory, and a fixed name lets the next write
	// clear what a crash left.
	temp := filepath.Join(dir, "."+name+".tmp")
	_ = os.Remove(temp)

	err := writeSynced(temp, data, perm)
	if err == nil {
		err = os.Rename(temp, path)
	}
	if err == nil {
		err = syncDir(filepath.Dir(path))
	}
	if err != nil {
		_ = os.Remove(temp)
		return fmt.Errorf("write %s: %w", path, Cause(err))
	}
	return nil
}

func writeSynced(path string, data []byte, perm fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Chmod(perm), file.Sync(), file.Close())
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
