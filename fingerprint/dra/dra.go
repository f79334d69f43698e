// Package dra checks the kubelet's Dynamic Resource Allocation drivers over their
// own gRPC protocol.
//
// An instance is healthy when GetInfo and then a NodePrepareResources with no
// claims both succeed. A driver is healthy while any of its instances is.
package dra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/printable"
	"github.com/whorl-agent/whorl/internal/setting"
)

const (
	// A driver that crashes or hangs changes no file, so only asking finds out.
	recheckInterval = 10 * time.Second
	// runTimeout allows the two calls of a check, and ends the wait on a dead kubelet_dir.
	runTimeout = 8 * time.Second
	// maxParallel is far more than a node has drivers, and limits the descriptors in use.
	maxParallel = 64

	driverPrefix = "dra.driver."
)

// Plugin declares the source and its block, dra { ... }.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "dra", Blocks: []string{"dra"}, Slow: true, Timeout: runTimeout, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		var dir string
		err := s.Decode(hclfile.Fields{"dra": func(block hclfile.Value) { block.Decode(hclfile.Fields{"kubelet_dir": setting.Path(&dir)}) }})
		return newKubelet(s.Root(), cmp.Or(dir, filepath.Join(s.Root(), "/var/lib/kubelet"))), err
	}}
}

func newKubelet(root, dir string) kubelet { return kubelet{dir: dir, root: root, timeout: callTimeout} }

// Watch leaves out the drivers' own directories: each check makes a driver open a
// lock file there, which would set off the next check.
func (k kubelet) Watch() fingerprint.Hints { return fingerprint.Hints{Paths: []string{k.registry()}} }

// Fingerprint checks every registration socket at once.
func (k kubelet) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	sockets, err := k.registrationSockets()
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fingerprint.Result{Warnings: []string{err.Error() + "; " + needsRoot}, Unknown: []string{driverPrefix}}, nil
	case err != nil || len(sockets) == 0:
		return fingerprint.Result{}, err
	}

	instances := make([]instance, len(sockets))
	var group errgroup.Group
	group.SetLimit(maxParallel)
	for i, socket := range sockets {
		group.Go(func() error {
			if instances[i] = k.examine(ctx, socket); files.Exhausted(instances[i].err) {
				return instances[i].err
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return fingerprint.Result{}, err
	}
	return k.describe(instances), nil
}

func (k kubelet) describe(instances []instance) fingerprint.Result {
	result := fingerprint.Result{Facts: map[string]string{}, RecheckAfter: recheckInterval}
	var owners map[string]string
	var unlisted error
	if slices.ContainsFunc(instances, func(i instance) bool { return !i.answered }) {
		owners, unlisted = k.ownersBySocket()
	}
	drivers := map[string][]instance{}
	for _, i := range instances {
		if !i.answered {
			i.driver = owners[i.socket]
		}
		switch {
		case i.otherType, errors.Is(i.err, errGone) && !i.answered: // the latter has just shut down
		case errors.Is(i.err, fs.ErrPermission):
			result.Warnings = append(result.Warnings, i.summary()+"; "+needsRoot)
		case i.driver != "":
			drivers[i.driver] = append(drivers[i.driver], i)
		case !i.leftover():
			result.Warnings = append(result.Warnings, i.summary())
		case unlisted != nil:
			result.Warnings = append(result.Warnings, fmt.Sprintf("%s, and its driver is unknown: %s", i.summary(), printable.Line(unlisted.Error())))
		}
	}
	// Each warning so far is about a socket that may be any driver's.
	if len(result.Warnings) > 0 {
		result.Unknown = []string{driverPrefix}
	}
	for _, name := range slices.Sorted(maps.Keys(drivers)) {
		describeDriver(&result, name, drivers[name])
	}
	return result
}

func describeDriver(result *fingerprint.Result, name string, instances []instance) {
	running, healthy := 0, false
	var faults []string
	for _, i := range instances {
		if i.answered {
			running++
		}
		if i.err == nil {
			healthy = true
		} else if !i.leftover() {
			faults = append(faults, i.summary())
		}
	}
	prefix := driverPrefix + name + "."
	result.Facts[prefix+"healthy"] = strconv.FormatBool(healthy)
	result.Facts[prefix+"instances"] = strconv.Itoa(running)
	switch {
	case !healthy && len(faults) == 0:
		result.Facts[prefix+"reason"] = "no instance is running, and its sockets were left behind"
		return
	case !healthy:
		result.Facts[prefix+"reason"], faults = faults[0], faults[1:]
	}
	for _, fault := range faults {
		result.Warnings = append(result.Warnings, fmt.Sprintf("an instance of %s fails: %s", name, fault))
	}
}
