package worker

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/internal/files"
)

const (
	featuresDir = "etc/kubernetes/node-feature-discovery/features.d"
	customDir   = "etc/kubernetes/node-feature-discovery/custom.d"

	// emptyGrace is how long a file that has been emptied keeps its last text. A program that
	// writes in place empties it first.
	emptyGrace = time.Second
)

// A userFile is a feature file or a file of custom rules.
type userFile struct{ path, text string }

// userFiles reads the regular files of a directory in name order, less the hidden ones, and
// those of its subdirectories to a depth. A file of more than maxSize bytes is skipped.
func (r *reading) userFiles(dir string, depth int, maxSize int64) (found []userFile) {
	last, texts, total := r.config.cache.texts[dir], map[string]string{}, 0
	for _, name := range r.userFileNames(dir, depth) {
		path := r.tree.Path(name)
		target, info := r.tree.Stat(name)
		if info == nil || !info.Mode().IsRegular() {
			continue
		}
		if info.Size() > maxSize {
			r.warn("%s: is skipped, since it is larger than %d bytes; split it", path, maxSize)
			continue
		}
		data, err := files.Read(target)
		if r.tree.Note(err); err != nil {
			continue
		}
		if total += len(data); total > files.MaxSize {
			r.err = fmt.Errorf("%s: holds more than %d MiB; move the unneeded files away", r.tree.Path(dir), files.MaxSize>>20)
			return nil
		}
		text := string(files.Text(data))
		// A size above 0 means that the file was emptied after the stat.
		if text == "" && last[path] != "" && (info.Size() > int64(len(data)) || r.now.Sub(info.ModTime()).Abs() < emptyGrace) {
			text = last[path]
			r.recheckAt(r.now.Add(emptyGrace))
		}
		texts[path] = text
		found = append(found, userFile{path, text})
	}
	r.config.cache.texts[dir] = texts
	return found
}

func (r *reading) userFileNames(dir string, depth int) (names []string) {
	path, info := r.tree.Stat(dir)
	if info == nil {
		return nil
	}
	entries, err := files.ReadDir(path)
	r.tree.Note(err)
	for _, entry := range entries {
		switch name := filepath.Join(dir, entry.Name()); {
		case entry.IsDir() && depth > 0: // a hidden one too, as in NFD
			names = append(names, r.userFileNames(name, depth-1)...)
		case !entry.IsDir() && !strings.HasPrefix(entry.Name(), "."):
			names = append(names, name)
		}
	}
	return names
}
