package cni

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/subprocess"
)

const (
	// runTimeout covers all of one binary's executions.
	runTimeout     = 3 * time.Second
	maxProtocols   = 100
	unknownRelease = "unknown"
)

// answer is what a binary says about itself.
type answer struct {
	Release   string   `json:"release"`
	Protocols []string `json:"protocols"`
}

// queryResult is how a query of a binary ended.
type queryResult struct {
	answer
	problem string // why there is no answer, to follow the binary's path
	status  status
}

type status int

const (
	answered   status = iota // holds until the binary changes
	notStarted               // costs nothing to try again, as with ETXTBSY
	failed
	timedOut
)

// queryBinary asks a binary for its release and CNI versions. An error says nothing
// about the binary: the run was cancelled, or this process ran out of something.
func queryBinary(ctx context.Context, path string, reference bool) (queryResult, error) {
	limited, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	found, err := ask(limited, path, reference)

	result := queryResult{answer: found}
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
		return result, nil
	case ctx.Err() != nil:
		return queryResult{}, context.Cause(ctx)
	case cannotSpawn(err):
		return queryResult{}, err
	case limited.Err() != nil:
		result.status, result.problem = timedOut, fmt.Sprintf("gave no answer within %s", runTimeout)
	case isErrno:
		result.status, result.problem = notStarted, "cannot be run: "+explainStart(errno)
	default:
		result.status, result.problem = failed, "failed the VERSION command: "+subprocess.Tail([]byte(err.Error()))
	}
	if len(found.Protocols) > 0 {
		result.problem = "" // only the release is in doubt, and no network needs that
	}
	return result, nil
}

// cannotSpawn reports whether this process is out of descriptors, memory or processes.
func cannotSpawn(err error) bool { return files.Exhausted(err) || errors.Is(err, syscall.EAGAIN) }

// ask executes a reference plugin once, since its banner lists the very versions
// that VERSION would. Any other plugin need only answer VERSION, so that
// goes first.
func ask(ctx context.Context, path string, reference bool) (answer, error) {
	if !reference {
		protocols, err := askProtocols(ctx, path)
		if err != nil {
			return answer{}, err
		}
		banner, err := askBanner(ctx, path)
		return answer{Release: banner.Release, Protocols: protocols}, err
	}
	found, err := askBanner(ctx, path)
	if len(found.Protocols) == 0 {
		var versionErr error
		if found.Protocols, versionErr = askProtocols(ctx, path); versionErr != nil {
			return answer{}, versionErr
		}
	}
	return found, err
}

func askProtocols(ctx context.Context, path string) ([]string, error) {
	info, err := invoke.GetVersionInfo(ctx, path, &boundedExec{})
	if err != nil {
		return nil, err
	}
	// Some plugins list "", meaning a config with no version. That is 0.1.0 by the time they check it.
	protocols := slices.DeleteFunc(info.SupportedVersions(), func(v string) bool { return v == "" })
	if !areVersions(protocols) {
		return nil, errors.New("its supportedVersions is not a list of CNI versions")
	}
	return protocols, nil
}

// askBanner runs a binary with no command. Refusing that is no error: an error
// means that the binary did not get to finish.
func askBanner(ctx context.Context, path string) (answer, error) {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "CNI_") })
	out, err := subprocess.Run(ctx, subprocess.Command{Argv: []string{path}, Env: env})
	if err != nil {
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
			err = nil
		}
		return answer{Release: unknownRelease}, err
	}
	if len(out.Stderr) == 0 {
		return parseBanner(string(out.Stdout)), nil
	}
	return parseBanner(string(out.Stderr)), nil
}

// parseBanner takes the release from the first line only, because the second
// lists protocol versions, which look the same.
func parseBanner(text string) answer {
	const protocolsLabel = "CNI protocol versions supported: "
	found := answer{Release: unknownRelease}
	first, rest, _ := strings.Cut(text, "\n")
	first, _, _ = strings.Cut(first, protocolsLabel)

	release := regexp.MustCompile(`^v?\d{1,9}\.\d{1,9}(\.\d{1,9})?([-+~][\w.+~-]{1,64})?$`)
	for word := range strings.FieldsSeq(first) {
		if word = strings.Trim(word, "(),"); release.MatchString(word) {
			found.Release = word
			break
		}
	}
	if list, ok := strings.CutPrefix(strings.TrimSpace(rest), protocolsLabel); ok {
		if protocols := strings.Split(list, ", "); areVersions(protocols) {
			found.Protocols = protocols
		}
	}
	return found
}

func areVersions(list []string) bool {
	return len(list) > 0 && len(list) <= maxProtocols && !slices.ContainsFunc(list, func(v string) bool {
		_, _, _, err := version.ParseVersion(v)
		return err != nil || v == "" || len(v) > 20
	})
}

func explainStart(errno syscall.Errno) string {
	switch errno {
	case syscall.ETXTBSY:
		return "it is still being written"
	case syscall.ENOEXEC:
		return "it is not a program for this machine"
	case syscall.ENOENT:
		return "its interpreter or dynamic loader is missing"
	case syscall.EACCES:
		return "permission denied (check its mode, and for a noexec mount)"
	default:
		return errno.Error()
	}
}

// boundedExec has libcni run plugins within the limits of package subprocess.
type boundedExec struct{ version.PluginDecoder }

func (*boundedExec) ExecPlugin(ctx context.Context, path string, stdin []byte, env []string) ([]byte, error) {
	out, err := subprocess.Run(ctx, subprocess.Command{Argv: []string{path}, Env: env, Stdin: stdin})
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		var reported types.Error
		if json.Unmarshal(out.Stdout, &reported) == nil && reported.Msg != "" {
			return nil, &reported
		}
	}
	return out.Stdout, err
}

func (*boundedExec) FindInPath(plugin string, paths []string) (string, error) {
	return invoke.FindInPath(plugin, paths)
}
