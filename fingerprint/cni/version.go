package cni

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/version"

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
	silent // it exited 0 with no banner, which may have been lost
)

var errNoBanner = errors.New("it printed nothing")

// queryBinary asks a binary for its release and CNI versions. An error says nothing
// about the binary: the run was cancelled, or this process ran out of something.
func queryBinary(ctx context.Context, b *binary) (queryResult, error) {
	limited, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	found, err := ask(limited, b)

	result := queryResult{answer: found}
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
		return result, nil
	case ctx.Err() != nil:
		return queryResult{}, context.Cause(ctx)
	case cannotSpawn(err):
		return queryResult{}, err
	case errors.Is(err, errNoBanner):
		result.status = silent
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

// ask executes a reference plugin once, since its banner lists the very versions
// that VERSION would. Any other plugin need only answer VERSION, so that
// goes first.
func ask(ctx context.Context, b *binary) (answer, error) {
	name := filepath.Base(b.path)
	runner := &pluginExec{binaries: map[string]*binary{name: b}}
	if !isReference(name) {
		protocols, err := askProtocols(ctx, runner, b.path)
		if err != nil {
			return answer{}, err
		}
		if actsWithoutCommand(name) {
			return answer{Release: unknownRelease, Protocols: protocols}, nil
		}
		banner, err := askBanner(ctx, runner, b.path)
		return answer{Release: banner.Release, Protocols: protocols}, err
	}
	found, err := askBanner(ctx, runner, b.path)
	if len(found.Protocols) == 0 {
		var versionErr error
		if found.Protocols, versionErr = askProtocols(ctx, runner, b.path); versionErr != nil {
			return answer{}, versionErr
		}
	}
	return found, err
}

// actsWithoutCommand is true of Azure's plugins, which take the node's CNI lock for
// anything but VERSION.
func actsWithoutCommand(name string) bool { return strings.HasPrefix(name, "azure-") }

func askProtocols(ctx context.Context, runner *pluginExec, path string) ([]string, error) {
	info, err := invoke.GetVersionInfo(ctx, path, runner)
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
func askBanner(ctx context.Context, runner *pluginExec, path string) (answer, error) {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "CNI_") })
	out, err := runner.run(ctx, path, nil, env)
	if err != nil {
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
			err = nil
		}
		return answer{Release: unknownRelease}, err
	}
	switch {
	case len(out.Stderr) > 0:
		return parseBanner(string(out.Stderr)), nil
	case len(out.Stdout) > 0:
		return parseBanner(string(out.Stdout)), nil
	}
	return answer{Release: unknownRelease}, errNoBanner
}

// parseBanner takes the release from the first line, or from a later one that starts
// with "version". The list of protocol versions looks the same, and is left out.
func parseBanner(text string) answer {
	const protocolsLabel = "CNI protocol versions supported: "
	release := regexp.MustCompile(`^v?\d{1,9}\.\d{1,9}(\.\d{1,9})?([-+~][\w.+~-]{1,64})?$`)
	found := answer{Release: unknownRelease}
	first := true
	for line := range strings.Lines(text) {
		line, list, _ := strings.Cut(line, protocolsLabel)
		if protocols := strings.Split(strings.TrimSpace(list), ", "); !first && areVersions(protocols) {
			found.Protocols = protocols
		}
		words := strings.FieldsFunc(line, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("(),", r) })
		if len(words) == 0 {
			continue
		}
		if i := slices.IndexFunc(words, release.MatchString); i >= 0 && found.Release == unknownRelease &&
			(first || i == 1 && strings.EqualFold(strings.TrimSuffix(words[0], ":"), "version")) {
			found.Release = words[i]
		}
		first = false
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
