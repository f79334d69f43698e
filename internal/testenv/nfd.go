package testenv

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
)

// NFDMachine builds one of the machines of corpus/nfd, such as "gpu-server", in a temporary
// directory, and returns that root. The node's name is the machine's.
func NFDMachine(t testing.TB, name string) (root string) {
	t.Helper()
	var machine struct{ Files, Gzip, Links map[string]string }
	Must(t, json.Unmarshal([]byte(Read(t, Shared(t, "corpus", "nfd", "machines", name+".json"))), &machine))
	root = t.TempDir()
	for path, text := range machine.Files {
		Write(t, filepath.Join(root, path), text)
	}
	for path, text := range machine.Gzip {
		Write(t, filepath.Join(root, path), Gzip(t, text))
	}
	for path, target := range machine.Links {
		Must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o755))
		Must(t, os.Symlink(target, filepath.Join(root, path)))
	}
	return root
}

// Gzip compresses text.
func Gzip(t testing.TB, text string) string {
	t.Helper()
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write([]byte(text))
	Must(t, err)
	Must(t, w.Close())
	return packed.String()
}
