package statefile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestNothingIsSavedThatCouldNotBeLoaded(t *testing.T) {
	file := File[string]{Path: filepath.Join(t.TempDir(), "f.json"), Format: 1, Log: hclog.NewNullLogger()}
	testenv.Must(t, file.Save("small"))
	if err := file.Save(strings.Repeat("x", maxSize)); err == nil || !strings.Contains(err.Error(), "limit of 64 MiB") {
		t.Errorf("Save: %v", err)
	}
	if value, err := file.Load(); value != "small" || err != nil {
		t.Errorf("Load gave %d bytes, and %v", len(value), err)
	}

	testenv.Must(t, os.Truncate(file.Path, maxSize+1))
	if value, err := file.Load(); value != "" || err != nil || len(SetAside(file.Path)) != 1 {
		t.Errorf("Load gave %d bytes and %v, and set aside %q", len(value), err, SetAside(file.Path))
	}
}
