package discover

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/nfd/rule"
)

const (
	maxRuleFiles = 1000
	// maxSetSize bounds the rules of all files, and those of the cluster. A short regexp can compile to megabytes.
	maxSetSize = 64 << 20
)

// parsed is what is known of a file or of a cluster's object.
type parsed struct {
	// digest and err are those of the last reading, so that a bad one is parsed only once.
	digest [sha256.Size]byte
	err    error

	good     bool // whether there has been a good reading, which the rest are from
	objects  []rule.Object
	warnings []string
}

func (p parsed) update(name string, data []byte) parsed {
	digest := sha256.Sum256(data)
	if digest == p.digest {
		return p
	}
	objects, warnings, err := rule.ParseObjects(name, data)
	if len(data) == 0 && len(p.objects) > 0 { // a program that writes in place empties the file first
		err = fmt.Errorf("%s: has been emptied; write it again, or remove it", name)
	} else if len(data) == 0 {
		warnings = []string{name + ": is empty, and gives no rules; write it again, or remove it"}
	}
	if p.digest, p.err = digest, err; err == nil {
		p.good, p.objects, p.warnings = true, objects, warnings
	}
	return p
}

func (p parsed) size() (size int) {
	for _, object := range p.objects {
		size += object.Size
	}
	for _, warning := range p.warnings {
		size += len(warning)
	}
	return size
}

// parseCache has each by its path or name. It goes by content, so it cannot hide a change.
type parseCache map[string]parsed

// add puts one reading into a set, and into the cache that replaces this one. After an
// error, the last good reading stands. If there is none, add returns the error.
func (c parseCache) add(set *ruleSet, next parseCache, name string, data []byte, err error) error {
	if set.size > maxSetSize {
		return nil
	}
	p := c[name]
	if err == nil {
		p = p.update(name, data)
		err = p.err
	}
	if next[name] = p; !p.good {
		return err
	}
	// Those that are left out must not lose their outputs, so the set counts as unread.
	if set.size += p.size(); set.size > maxSetSize {
		largest := slices.MaxFunc(slices.Sorted(maps.Keys(next)), func(a, b string) int { return cmp.Compare(next[a].size(), next[b].size()) })
		set.unread = fmt.Errorf("the rules take over %d MiB once compiled; shorten or remove some, such as %s", maxSetSize>>20, largest)
		return nil
	}
	set.objects, set.warnings = append(set.objects, p.objects...), append(set.warnings, p.warnings...)
	if err != nil {
		set.warnings = append(set.warnings, fmt.Sprintf("%v; its last good rules stay in force", err))
	}
	return nil
}

// ruleFiles reads the setting rule_files.
type ruleFiles struct{ cache parseCache }

func (r *ruleFiles) read(paths []string) (set ruleSet) {
	next := parseCache{}
	for _, path := range paths {
		names, err := list(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			set.warnings = append(set.warnings, path+": does not exist, and gives no rules; create it, or correct rule_files")
		case err != nil:
			// Which files it has is not known, so the cache is kept for when it is.
			return ruleSet{unread: err}
		}
		for _, name := range names {
			data, err := files.Read(name)
			if _, gone := os.Lstat(name); err == nil || !errors.Is(gone, fs.ErrNotExist) {
				err = r.cache.add(&set, next, name, data, err)
				set.unread = cmp.Or(set.unread, err)
			}
		}
	}
	r.cache = next
	return set
}

// list returns a file, or those of a directory that kubectl would apply.
func list(path string) (paths []string, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, files.Cause(err))
		}
		return []string{path}, nil
	}
	entries, err := files.ReadDir(path)
	for _, entry := range entries {
		// A dot starts an editor's files, and a ConfigMap's own.
		if name := entry.Name(); !entry.IsDir() && !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))) {
			paths = append(paths, filepath.Join(path, name))
		}
	}
	if len(paths) > maxRuleFiles {
		return nil, fmt.Errorf("%s: has more than %d rule files; join some", path, maxRuleFiles)
	}
	return paths, err
}
