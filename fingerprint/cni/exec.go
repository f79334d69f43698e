package cni

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/subprocess"
)

var errNoLinks = errors.New("cannot make links to the plugins under -root; make TMPDIR writable")

// cannotSpawn reports whether the fault is this process's: it is out of descriptors,
// memory or processes, or has no temporary directory.
func cannotSpawn(err error) bool {
	return files.Exhausted(err) || errors.Is(err, syscall.EAGAIN) || errors.Is(err, errNoLinks)
}

// pluginExec has libcni run plugins within the limits of package subprocess.
type pluginExec struct {
	version.PluginDecoder
	binaries map[string]*binary // by name; any other is searched for

	// These are optional.
	tempDir   string
	started   func(subprocess.Group)
	succeeded func(stdout []byte)
}

func (e *pluginExec) FindInPath(plugin string, paths []string) (string, error) {
	if b := e.binaries[plugin]; b != nil {
		return b.path, nil
	}
	return invoke.FindInPath(plugin, paths)
}

func (e *pluginExec) ExecPlugin(ctx context.Context, path string, stdin []byte, env []string) ([]byte, error) {
	out, err := e.run(ctx, path, stdin, env)
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		var reported types.Error
		if json.Unmarshal(out.Stdout, &reported) == nil && reported.Msg != "" {
			return nil, &reported
		}
	}
	if err == nil && e.succeeded != nil {
		e.succeeded(out.Stdout)
	}
	return out.Stdout, err
}

// run reaches a plugin that is an absolute link under -root through a link of the same name.
// k3s has one program that acts on its name, and a plugin must find its IPAM plugin too.
func (e *pluginExec) run(ctx context.Context, path string, stdin []byte, env []string) (subprocess.Output, error) {
	links, err := e.makeLinks()
	if links != "" {
		defer os.RemoveAll(links)
	}
	if err != nil {
		return subprocess.Output{}, fmt.Errorf("%w: %w", errNoLinks, files.Cause(err))
	}
	if b := e.binaries[filepath.Base(path)]; b != nil && b.target != "" {
		path = filepath.Join(links, filepath.Base(path))
	}
	if i := slices.IndexFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "CNI_PATH=") }); i >= 0 && links != "" {
		env[i] = strings.Replace(env[i], "=", "="+links+":", 1)
	}
	return subprocess.Run(ctx, subprocess.Command{Argv: []string{path}, Env: env, Stdin: stdin, Started: e.started})
}

// makeLinks returns "" if no binary needs one.
func (e *pluginExec) makeLinks() (dir string, err error) {
	for name, b := range e.binaries {
		if b.target == "" {
			continue
		}
		if dir == "" {
			if dir, err = os.MkdirTemp(e.tempDir, "whorl-cni-"); err != nil {
				return "", err
			}
		}
		if err := os.Symlink(b.target, filepath.Join(dir, name)); err != nil {
			return dir, err
		}
	}
	return dir, nil
}
