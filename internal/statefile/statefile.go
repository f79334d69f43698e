// Package statefile stores JSON in state_dir with a format version.
//
// A file is replaced atomically. One in a newer format is refused and never
// overwritten, and a corrupt one is set aside, never discarded. No call waits
// longer than [files.HangLimit] for the disk.
package statefile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/files"
)

const (
	maxSize     = 64 << 20
	asideSuffix = ".corrupt-"
)

// File is one state file that holds a T.
type File[T any] struct {
	Path   string
	Format int
	Log    hclog.Logger

	// unmoved is why the file is corrupt, while the disk refuses to set it aside.
	unmoved error
	guard   files.Guard
}

type envelope[T any] struct {
	Format int `json:"format"`
	Data   T   `json:"data"`
}

// Load returns the stored value, or the zero value if the file is missing or
// was corrupt. After an error the caller must not call Save.
func (f *File[T]) Load() (T, error) {
	return files.Guarded(context.Background(), &f.guard, f.Path, f.load)
}

func (f *File[T]) load() (T, error) {
	var none T
	data, err := files.ReadUpTo(f.Path, maxSize)
	if errors.Is(err, fs.ErrNotExist) {
		return none, nil
	}
	if errors.Is(err, fs.ErrPermission) || files.Exhausted(err) {
		return none, err
	}

	var stored envelope[T]
	if err == nil {
		// A newer file may not fit T, but Unmarshal still fills in its format.
		err = json.Unmarshal(data, &stored)
	}
	switch {
	case stored.Format > f.Format:
		return none, fmt.Errorf("%s has format %d, and this whorl reads up to %d; run the newer whorl again, or move the file away",
			f.Path, stored.Format, f.Format)
	case err != nil:
		f.unmoved = err
	case stored.Format < 1:
		f.unmoved = errors.New("it has no format version")
	default:
		return stored.Data, nil
	}
	if err := f.setAside(); err != nil {
		f.Log.Warn("state file is corrupt and cannot be set aside yet", "file", f.Path, "cause", f.unmoved, "error", err)
	}
	return none, nil
}

// Save replaces the file, and returns once it is on disk.
func (f *File[T]) Save(value T) error {
	data, err := json.Marshal(envelope[T]{f.Format, value})
	if err != nil {
		return fmt.Errorf("encode %s: %w", f.Path, err)
	}
	if len(data) >= maxSize { // Load would take it for corrupt
		return fmt.Errorf("%s would pass the limit of %d MiB, so it stays as it was", f.Path, maxSize>>20)
	}
	return f.guard.Do(context.Background(), f.Path, func() error {
		if err := f.setAside(); err != nil {
			return fmt.Errorf("set aside the corrupt %s: %w", f.Path, err)
		}
		return files.Replace(f.Path, append(data, '\n'), 0o600)
	})
}

// Remove deletes the file, if it is there.
func (f *File[T]) Remove() {
	_ = f.guard.Do(context.Background(), f.Path, func() error { return os.Remove(f.Path) })
}

func (f *File[T]) setAside() error {
	if f.unmoved == nil {
		return nil
	}
	aside := fmt.Sprint(f.Path, asideSuffix, time.Now().UnixNano())
	if err := os.Rename(f.Path, aside); err == nil {
		f.Log.Warn("state file is corrupt and was set aside", "file", f.Path, "cause", f.unmoved, "kept_as", aside)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return errors.Unwrap(err)
	}
	f.unmoved = nil
	return nil
}

// SetAside returns the paths of the corrupt copies that are kept of a state file.
func SetAside(path string) (copies []string) {
	dir, name := filepath.Split(path)
	entries, _ := files.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), name+asideSuffix) {
			copies = append(copies, dir+entry.Name())
		}
	}
	return copies
}
