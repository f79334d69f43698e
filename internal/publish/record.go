package publish

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/statefile"
)

// record lists where keys may be, by destination, so that a withdrawal survives a
// restart.
type record map[string]Settings

// recordFile keeps a record in state_dir. Each entry is its block as JSON, with the
// publisher's name added.
type recordFile struct {
	file  statefile.File[map[string]savedBlock]
	kinds []Kind
	// unknown are the entries of publishers that a later whorl wrote. They are kept for it.
	unknown map[string]savedBlock
}

type savedBlock map[string]json.RawMessage

func newRecordFile(stateDir string, kinds []Kind, log hclog.Logger) *recordFile {
	return &recordFile{file: statefile.File[map[string]savedBlock]{Path: filepath.Join(stateDir, recordName), Format: 1, Log: log}, kinds: kinds}
}

func (f *recordFile) load() (record, error) {
	saved, err := f.file.Load()
	r := record{}
	f.unknown = map[string]savedBlock{}
	for destination, entry := range saved {
		var name string
		_ = json.Unmarshal(entry["name"], &name) // without one it is unknown
		kind, known := FindKind(f.kinds, name)
		if known {
			r[destination] = Settings{Name: name, Block: kind.New()}
		}
		if !known || recode(entry, r[destination].Block) != nil {
			delete(r, destination)
			f.unknown[destination] = entry
		}
	}
	return r, err
}

func (f *recordFile) save(r record) error {
	saved := map[string]savedBlock{}
	maps.Copy(saved, f.unknown)
	for destination, settings := range r {
		entry := savedBlock{"name": json.RawMessage(strconv.Quote(settings.Name))}
		if err := recode(settings.Block, &entry); err != nil {
			return err
		}
		saved[destination] = entry
	}
	return f.file.Save(saved)
}

func recode[From, To any](from From, to To) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}

// configured keys the config's blocks by the place that each writes to. A new
// address or token leads to the same place, so it must withdraw nothing.
func configured(publishers []Settings, known record) record {
	r := record{}
	for _, settings := range publishers {
		r[destinationOf(settings, known)] = settings
	}
	return r
}

// destinationOf resolves a path only when it is new, and not for long, since its mount
// may not answer.
func destinationOf(settings Settings, known record) string {
	node, path := settings.Block.Destination()
	if path == "" {
		return strings.TrimSpace(settings.Name + " " + node)
	}
	for _, destination := range slices.Sorted(maps.Keys(known)) {
		if _, knownPath := known[destination].Block.Destination(); known[destination].Name == settings.Name && knownPath == path {
			return destination
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	resolved, _ := files.Bounded(ctx, path, func() (string, error) { return realPath(path), nil })
	return settings.Name + " " + cmp.Or(resolved, filepath.Clean(path))
}

// realPath gives two spellings of one file the same name, even before it exists.
func realPath(path string) string {
	dir := filepath.Dir(filepath.Clean(path))
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil && dir != path {
		resolved = realPath(dir)
	}
	return filepath.Join(resolved, filepath.Base(path))
}
