package file

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/printable"
)

const (
	maxFileSize = 64 << 20
	// foreignContent is a name that no fact has, held by a file that whorl did not write.
	foreignContent = ""
)

// file owns the whole of its path.
type file struct {
	path string
	env  bool
}

func (f file) Name(key string) string {
	if !f.env {
		return key
	}
	return "WHORL_" + strings.Map(func(r rune) rune {
		if r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToUpper(key))
}

// Value keeps a variable on one line, for readers that do not know about quotes.
func (f file) Value(value string) string {
	if f.env {
		return printable.Line(value)
	}
	return value
}

func (f file) Held(context.Context) (map[string]string, error) {
	data, err := files.ReadUpTo(f.path, maxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	held := f.parse(data)
	if len(held) == 0 || !bytes.Equal(f.render(held), data) {
		return map[string]string{foreignContent: ""}, nil
	}
	return held, nil
}

func (f file) Write(_ context.Context, held, want map[string]string) error {
	if len(want) == 0 {
		if _, foreign := held[foreignContent]; foreign {
			return fmt.Errorf("%s is not as whorl wrote it, so it is left there; remove it yourself", f.path)
		}
		return os.Remove(f.path)
	}
	if err := os.MkdirAll(filepath.Dir(f.path), 0o755); err != nil {
		return err
	}
	return files.Replace(f.path, f.render(want), 0o644)
}

// render quotes as both a shell and systemd's EnvironmentFile read it.
func (f file) render(values map[string]string) []byte {
	if !f.env {
		data, _ := json.MarshalIndent(values, "", "  ") // strings always encode
		return append(data, '\n')
	}
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`")
	var data []byte
	for _, name := range slices.Sorted(maps.Keys(values)) {
		data = fmt.Appendf(data, "%s=\"%s\"\n", name, escape.Replace(values[name]))
	}
	return data
}

// parse need only undo render: held checks the result by rendering it again.
func (f file) parse(data []byte) map[string]string {
	values := map[string]string{}
	if !f.env {
		_ = json.Unmarshal(data, &values)
		return values
	}
	unescape := strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\$`, `$`, "\\`", "`")
	for line := range strings.Lines(string(data)) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\"\n"), `="`)
		values[name] = unescape.Replace(value)
	}
	return values
}
