package discover

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/nfd/rule"
)

const maxRuleFiles = 1000

// parsed is the last good reading of a file or of a cluster's object.
type parsed struct {
	digest   [sha256.Size]byte
	objects  []rule.Object
	warnings []string
}

// parseCache has each by its path or name. It goes by content, so it cannot hide a change.
type parseCache map[string]parsed

// add puts one reading into a set, and into the cache that replaces this one. After an
// error, the last good reading stands.
func (c parseCache) add(set *ruleSet, next parseCache, name string, data []byte, err error) {
	last, known := c[name]
	if digest := sha256.Sum256(data); err == nil && (!known || digest != last.digest) {
		now := parsed{digest: digest}
		if now.objects, now.warnings, err = rule.ParseObjects(name, data); err == nil {
			last, known = now, true
		}
	}
	if !known {
		set.unread = cmp.Or(set.unread, err)
		return
	}
	next[name], set.objects, set.warnings = last, append(set.objects, last.objects...), append(set.warnings, last.warnings...)
	if err != nil {
		set.warnings = append(set.warnings, fmt.Sprintf("%v; its last good rules stay in force", err))
	}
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
				r.cache.add(&set, next, name, data, err)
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
