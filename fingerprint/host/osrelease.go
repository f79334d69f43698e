package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/files"
)

// readOSRelease returns the variables of os-release(5).
func readOSRelease(tree *files.Tree) (map[string]string, error) {
	text, err := readWithin(tree, "etc/os-release")
	if errors.Is(err, fs.ErrNotExist) {
		text, err = readWithin(tree, "usr/lib/os-release")
	}
	if err != nil {
		return nil, err
	}
	variables := map[string]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(text), "\x00", "")) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), "="); found {
			// The format allows no quotes or escapes inside the values that become facts.
			variables[name] = strings.ToValidUTF8(strings.Trim(value, `"'`), "\uFFFD")
		}
	}
	return variables, nil
}

// readWithin follows links as if the tree were the root directory. Otherwise an
// absolute link in a mounted host would lead to the container's own file.
func readWithin(tree *files.Tree, name string) ([]byte, error) {
	const maxLinks = 40 // the kernel's limit
	resolved, links := "/", 0
	for rest := name; rest != ""; {
		var element string
		element, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(resolved, element)
		target, err := os.Readlink(tree.Path(next))
		if err != nil {
			resolved = next
			continue
		}
		if links++; links > maxLinks {
			return nil, fmt.Errorf("%s: %w; fix the link", tree.Path(name), unix.ELOOP)
		}
		if filepath.IsAbs(target) {
			resolved = "/"
		}
		rest = strings.TrimPrefix(target, "/") + "/" + rest
	}
	data, err := files.Read(tree.Path(resolved))
	return files.Text(data), err
}
