package machine

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
)

// OSReleaseFiles are where os-release(5) may be, in order.
func OSReleaseFiles() []string { return []string{"etc/os-release", "usr/lib/os-release"} }

// OSRelease returns the variables of os-release(5). K="" sets one, and K= does not.
func OSRelease(tree *files.Tree) (variables map[string]string, err error) {
	var data []byte
	for _, name := range OSReleaseFiles() {
		if name, err = tree.Resolve(name); err == nil {
			data, err = files.Read(tree.Path(name))
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	variables = map[string]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(files.Text(data)), "\x00", "")) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), "="); IsIdentifier(name) && value != "" {
			// The format allows no quotes or escapes inside the values that become facts.
			variables[name] = strings.ToValidUTF8(strings.Trim(value, `"'`), "\uFFFD")
		}
	}
	return variables, nil
}

// IsIdentifier reports whether a name is made of ASCII letters, digits and _.
func IsIdentifier(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return r != '_' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
	})
}

// DMI returns a field of the firmware's table, such as "sys_vendor".
func DMI(tree *files.Tree, field string) (value string, found bool) {
	// The first is a link to the second, which a copy of sysfs may lack.
	dir := "sys/class/dmi/id"
	if !tree.Exists(dir) {
		dir = "sys/devices/virtual/dmi/id"
	}
	value, found = tree.Find(dir, field)
	return strings.ToValidUTF8(value, ""), found
}
