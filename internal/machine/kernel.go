package machine

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync/atomic"

	"github.com/whorl-agent/whorl/internal/files"
)

// KernelRelease returns what "uname -r" prints, or "".
func KernelRelease(tree *files.Tree) string { return tree.Value("proc/sys/kernel/osrelease") }

// LoadedModules returns their names, in which the kernel has turned - into _. It leaves out
// one that is being unloaded, since its last uevent comes while it is still listed.
func LoadedModules(tree *files.Tree) (names []string, found bool) {
	text, found := tree.Find("proc/modules")
	for line := range strings.Lines(text) {
		if name, _, _ := strings.Cut(strings.TrimSpace(line), " "); name != "" && !strings.Contains(line, " Unloading ") {
			names = append(names, name)
		}
	}
	return names, found
}

// BuiltinModules returns the names of those that are part of a kernel, as the files have them, with - or _.
func BuiltinModules(tree *files.Tree, release string) (names []string, found bool) {
	file, err := tree.Resolve("lib/modules/" + release + "/modules.builtin")
	if tree.Note(err) {
		return nil, false
	}
	text, found := tree.Find(file)
	for line := range strings.Lines(text) {
		if module, isModule := strings.CutSuffix(strings.TrimSpace(line), ".ko"); isModule {
			names = append(names, path.Base(module))
		}
	}
	return names, found
}

// KernelConfigFiles are where distributions keep a kernel's build options, in the order in
// which Node Feature Discovery tries them.
func KernelConfigFiles(release string) []string {
	return []string{
		"proc/config.gz",
		"usr/src/linux-" + release + "/.config",
		"usr/src/linux-rt-" + release + "/.config",
		"usr/src/linux/.config",
		"usr/lib/modules/" + release + "/config",
		"usr/lib/ostree-boot/config-" + release,
		"usr/lib/kernel/config-" + release,
		"usr/src/linux-headers-" + release + "/.config",
		"lib/modules/" + release + "/build/.config",
		"usr/src/linux-rt-headers-" + release + "/.config",
		"boot/config-" + release,
	}
}

// A KernelConfig reads the kernel's build options, and keeps them while their file stays the
// same: there are up to ten thousand. The zero value is ready to use.
type KernelConfig struct {
	// Keep, if set, chooses the options.
	Keep func(name string) bool

	last atomic.Pointer[parsedConfig]
}

type parsedConfig struct {
	file    fs.FileInfo
	options map[string]string
}

// Options returns the options that are set in the first readable file, without CONFIG_ or
// quotes, or nil. The caller must not change them.
func (k *KernelConfig) Options(tree *files.Tree, candidates []string) map[string]string {
	for _, name := range candidates {
		path, info := tree.Stat(name)
		if info == nil {
			continue
		}
		if last := k.last.Load(); last != nil && os.SameFile(last.file, info) &&
			last.file.Size() == info.Size() && last.file.ModTime().Equal(info.ModTime()) {
			return last.options
		}
		options, err := k.parse(path, strings.HasSuffix(name, ".gz"))
		if err == nil {
			k.last.Store(&parsedConfig{info, options})
			return options
		}
		tree.Note(err)
	}
	k.last.Store(nil)
	return nil
}

func (k *KernelConfig) parse(path string, compressed bool) (map[string]string, error) {
	data, err := files.Read(path)
	if err != nil {
		return nil, err
	}
	text := &io.LimitedReader{R: bytes.NewReader(data), N: files.MaxSize + 1}
	if compressed {
		if text.R, err = gzip.NewReader(text.R); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	options := map[string]string{}
	lines := bufio.NewScanner(text)
	for lines.Scan() {
		if option, isSet := bytes.CutPrefix(lines.Bytes(), []byte("CONFIG_")); isSet {
			// Each option is copied, so that the file's text is not kept.
			if name, value, found := strings.Cut(string(option), "="); found && (k.Keep == nil || k.Keep(name)) {
				options[name] = strings.Trim(value, `"`)
			}
		}
	}
	if text.N == 0 {
		return nil, fmt.Errorf("%s: unpacks to more than %d MiB", path, files.MaxSize>>20)
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return options, nil
}
