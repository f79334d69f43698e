package imexpeers

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/files"
)

// Both files keep their inodes, because a bind mount, such as a container's /etc/hosts,
// cannot be renamed over. Neither is ever empty or cut short. Each grows by blank lines
// first, so that a full disk stops a write before anything is changed.

func readIfThere(path string) (string, error) {
	data, err := files.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return string(data), err
}

func openInPlace(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o644)
}

func blankLines(n int) string { return strings.Repeat("\n", max(0, n)) }

// overwrite is for a file that is whorl's alone.
func overwrite(path, held, content string) error {
	file, err := openInPlace(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteAt([]byte(blankLines(len(content)-len(held))), int64(len(held))); err != nil {
		return errors.Join(err, file.Truncate(int64(len(held))))
	}
	if _, err := file.WriteAt([]byte(content+blankLines(len(held)-len(content))), 0); err != nil {
		return err
	}
	return errors.Join(file.Truncate(int64(len(content))), file.Sync())
}

// writeHosts puts whorl's block in a file that other programs append to with no lock. It
// never shortens the file, and writes only over bytes that it has read or appended itself.
func writeHosts(path string, addresses []string) error {
	file, err := openInPlace(path)
	if err != nil {
		return err
	}
	defer file.Close()
	held, err := readStart(file, files.MaxSize+1)
	if err != nil {
		return err
	}
	hosts, _ := withBlock(held, addresses)
	size := len(held)
	if missing := len(hosts) - size; missing > 0 {
		if size, err = appendBlankLines(file, missing); err != nil {
			return err
		}
		// Lines may have come between the read and the blank ones.
		if held, err = readStart(file, size-missing); err != nil {
			return err
		}
		hosts, _ = withBlock(held, addresses)
	}
	if len(hosts) > size || len(held) > files.MaxSize {
		return fmt.Errorf("%s: another program rewrote it meanwhile; whorl will try again", path)
	}
	hosts = padded(hosts, size)

	// Other programs' lines are written only if they have to move.
	start, end := 0, size
	for start < min(len(held), size) && held[start] == hosts[start] {
		start++
	}
	for len(held) == size && end > start && held[end-1] == hosts[end-1] {
		end--
	}
	if _, err := file.WriteAt([]byte(hosts[start:end]), int64(start)); err != nil {
		return err
	}
	return file.Sync()
}

func readStart(file *os.File, limit int) (string, error) {
	data, err := io.ReadAll(io.NewSectionReader(file, 0, int64(limit)))
	return string(data), err
}

// appendBlankLines returns the offset at which they end.
func appendBlankLines(file *os.File, count int) (int, error) {
	// With O_APPEND left on, a write at an offset would append too.
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_APPEND); err != nil {
		return 0, fmt.Errorf("%s: %w", file.Name(), err)
	}
	_, writeErr := file.WriteString(blankLines(count))
	end, seekErr := file.Seek(0, io.SeekCurrent)
	_, flagErr := unix.FcntlInt(file.Fd(), unix.F_SETFL, 0)
	return int(end), errors.Join(writeErr, seekErr, flagErr)
}
