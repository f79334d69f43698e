package publish

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hashicorp/go-hclog"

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
func configured(publishers []Settings) record {
	r := record{}
	for _, settings := range publishers {
		node, path := settings.Block.Destination()
		r[strings.TrimSpace(settings.Name+" "+node+realPath(path))] = settings
	}
	return r
}

// realPath gives two spellings of one file the same name, even before it exists.
func realPath(path string) string {
	if path == "" {
		return ""
	}
	dir := filepath.Dir(filepath.Clean(path))
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil && dir != path {
		resolved = realPath(dir)
	}
	return filepath.Join(resolved, filepath.Base(path))
}
