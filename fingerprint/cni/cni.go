// Package cni reports CNI networks, whether each can be used, and the plugin
// binaries behind them.
//
// These always hold:
//
//   - A file that libcni refuses gives no network, and hides no other file.
//   - A binary is executed only if a network names it or it is a reference
//     plugin, and one that has answered is not executed again until it changes.
//   - Between reloads, a file caught half written changes no fact.
//   - A transient error, such as having no descriptors left, is an error and
//     never a network that has gone.
package cni

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
)

type fingerprinter struct {
	root       string
	configDirs []string
	path       []string
	cache      *answerCache
	grace      grace
	checker    *checker
	wake       chan struct{} // a background check changed its verdict
}

func (f *fingerprinter) Watch() fingerprint.Hints {
	return fingerprint.Hints{Paths: slices.Concat(f.configDirs, f.path), Wake: f.wake}
}

func (f *fingerprinter) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	configDirs, configWarnings, err := f.existing("cni_config_dir", f.configDirs)
	if err != nil {
		return fingerprint.Result{}, err
	}
	path, pathWarnings, err := f.existing("cni_path", f.path)
	if err != nil {
		return fingerprint.Result{}, err
	}
	loaded, err := readDirs(configDirs, f.configDirs)
	if err != nil {
		return fingerprint.Result{}, err
	}
	f.grace.applyToFiles(loaded.files)
	loaded.chooseNetworks()

	wanted := wantedBinaries(loaded.networks)
	binaries, err := findBinaries(path, wanted)
	if err != nil {
		return fingerprint.Result{}, err
	}
	if err := queryBinaries(ctx, binaries, f.cache); err != nil {
		return fingerprint.Result{}, err
	}
	graceEnd := f.grace.applyToBinaries(binaries, wanted)

	result := fingerprint.Result{
		Facts:    make(map[string]string, 5*len(loaded.networks)+2*len(binaries)+1),
		Warnings: slices.Concat(configWarnings, pathWarnings, loaded.warnings),
	}
	var toCheck []network
	for _, n := range loaded.networks {
		if reason := whyNotReady(n, binaries); reason != "" {
			addNetwork(result.Facts, n, reason)
		} else {
			toCheck = append(toCheck, n)
		}
	}
	reasons, nextCheck, err := f.checker.results(ctx, toCheck, path, binaries)
	if err != nil {
		return fingerprint.Result{}, err
	}
	for _, n := range toCheck {
		addNetwork(result.Facts, n, reasons[n.Name])
	}
	result.RecheckAfter = soonest(graceEnd, nextCheck)

	for _, name := range slices.Sorted(maps.Keys(binaries)) {
		b := binaries[name]
		if b.problem != "" {
			result.Warnings = append(result.Warnings, b.path+": "+b.problem)
			if b.status == failed || b.status == timedOut {
				result.RecheckAfter = soonest(result.RecheckAfter, firstRetry)
			}
			continue
		}
		result.Facts["plugins.cni.version."+name] = b.Release
		result.Facts["cni.plugin."+name+".protocols"] = strings.Join(b.Protocols, ",")
	}
	if len(result.Facts) > 0 || loaded.invalid > 0 {
		result.Facts["cni.invalid_files"] = strconv.Itoa(loaded.invalid)
	}
	return result, nil
}

func addNetwork(facts map[string]string, n network, reason string) {
	prefix := "cni.network." + n.Name + "."
	facts[prefix+"ready"] = strconv.FormatBool(reason == "")
	facts[prefix+"plugins"] = strings.Join(names(n.chain), ",")
	facts[prefix+"version"] = n.version
	facts[prefix+"file"] = n.file
	if len(n.offered) > 0 {
		facts[prefix+"versions"] = strings.Join(n.offered, ",")
	}
	if len(n.delegates) > 0 {
		facts[prefix+"delegates"] = strings.Join(names(n.delegates), ",")
	}
	if reason != "" {
		facts[prefix+"reason"] = reason
	}
}

// existing returns the directories of a setting that are there, each once however
// many links lead to it, and warnings about the rest.
func (f *fingerprinter) existing(setting string, dirs []string) (found, warnings []string, err error) {
	var seen []fs.FileInfo
	for _, dir := range dirs {
		// An absolute path is what keeps exec from searching PATH for "./name".
		if dir, err = filepath.Abs(dir); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", setting, err)
		}
		info, err := os.Stat(dir + "/.") // the dot proves that it is a directory and may be entered
		switch {
		case err == nil:
			if !slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
				seen, found = append(seen, info), append(found, dir)
			}
		case errors.Is(err, syscall.ENOTDIR):
			warnings = append(warnings, fmt.Sprintf("%s: is not a directory; correct %s", dir, setting))
		case isTransient(err):
			return nil, nil, fmt.Errorf("%s: %w", dir, files.Cause(err))
		case !errors.Is(err, fs.ErrNotExist):
			warnings = append(warnings, fmt.Sprintf("%s: %v; fix the directory or correct %s", dir, files.Cause(err), setting))
		case isLink(dir):
			warnings = append(warnings, fmt.Sprintf("%s: %v", dir, files.ErrDanglingLink))
		case !f.isDefaultDir(dir):
			warnings = append(warnings, fmt.Sprintf("%s: does not exist; create it or correct %s", dir, setting))
		}
	}
	return found, warnings, nil
}

// isDefaultDir reports whether dir is one of the places where CNI is looked for by
// default. Most machines lack most of them.
func (f *fingerprinter) isDefaultDir(dir string) bool {
	for _, place := range []string{"/opt/cni/config", "/etc/cni/net.d", "/opt/cni/bin", "/usr/libexec/cni", "/usr/lib/cni"} {
		if underRoot, _ := filepath.Abs(filepath.Join(f.root, place)); dir == underRoot {
			return true
		}
	}
	return false
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

// isTransient reports whether a failure to look into a directory says nothing about
// what the directory holds, as with EIO or a stale NFS handle.
func isTransient(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return false
	}
	switch errno {
	case syscall.ENOENT, syscall.ENOTDIR, syscall.EACCES, syscall.EPERM, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EINVAL:
		return false
	default:
		return true
	}
}
