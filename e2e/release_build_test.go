package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/whorl-agent/whorl/e2e/internal/drive"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	releaseCommit = "8cceb0d3d847e7e0f49b21adc5cc85a97f0fecb5"

	// releaseVariable hands the released binary to the isolated copies of tests.
	releaseVariable = "WHORL_TEST_RELEASE"
)

// releaseSource stays between runs, since Go's build cache knows a package by its directory.
// The underscore keeps make test from taking it for a module of the project.
func releaseSource() string {
	return filepath.Join(testenv.Repo(), "bin", "_release-"+releaseCommit[:7])
}

// releasedBinary returns the path of the released whorl, or skips where git lacks its
// commit. Call it before testenv.Isolate, since the build may have to download modules.
func releasedBinary(t *testing.T) string {
	t.Helper()
	if os.Getenv(releaseVariable) == "" {
		if exec.Command("git", "cat-file", "-e", releaseCommit+"^{commit}").Run() != nil {
			testenv.Skip(t, "git's history lacks the release "+releaseCommit[:7]+"; use a full clone, or git fetch --unshallow")
		}
		testenv.Must(t, buildRelease())
	}
	return os.Getenv(releaseVariable)
}

// released is the same machine with the released whorl installed.
func (m *machine) released() *machine {
	m.t.Helper()
	old := *m
	old.binary = releasedBinary(m.t)
	return &old
}

var buildRelease = sync.OnceValue(func() error {
	if _, err := os.Stat(releaseSource()); err != nil {
		if err := extractRelease(); err != nil {
			return err
		}
	}
	binary := filepath.Join(filepath.Dir(os.Getenv(binaryVariable)), "whorl-released")
	if err := drive.Build(releaseSource(), binary, buildTags, noDWARF, "-buildvcs=false", "."); err != nil {
		return err
	}
	return os.Setenv(releaseVariable, binary)
})

// extractRelease renames the source into place, so that an interrupted run leaves no part of it.
func extractRelease() error {
	parent := filepath.Dir(releaseSource())
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(parent, ".release")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	archive, err := exec.Command("git", "-C", testenv.Repo(), "archive", releaseCommit).Output()
	if err != nil {
		return fmt.Errorf("git archive: %w", err)
	}
	tar := exec.Command("tar", "-x", "--no-same-owner", "-C", dir)
	tar.Stdin = bytes.NewReader(archive)
	if out, err := tar.CombinedOutput(); err != nil {
		return fmt.Errorf("tar: %w: %s", err, out)
	}
	// Another run of the tests may have been first.
	if err := os.Rename(dir, releaseSource()); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
