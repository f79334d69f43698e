package cni

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// maxRunning lets all reference plugins run at once, with room for hung ones.
const maxRunning = 32

// binary is a plugin found on cni_path.
type binary struct {
	path string
	id   identity
	queryResult
}

// identity changes whenever a file's content or mode does. Unlike mtime, ctime
// cannot be set back by an installer.
type identity struct {
	Device uint64 `json:"device"`
	Inode  uint64 `json:"inode"`
	Size   int64  `json:"size"`
	Ctime  int64  `json:"ctime"`
}

func identify(stat *unix.Stat_t) identity {
	return identity{Device: stat.Dev, Inode: stat.Ino, Size: stat.Size, Ctime: stat.Ctim.Nano()}
}

// referencePlugins are those of containernetworking/plugins. They are safe to
// execute unasked, unlike the installers that share their directories.
func referencePlugins() []string {
	return []string{
		"bandwidth", "bridge", "dhcp", "dummy", "firewall", "host-device", "host-local", "ipvlan", "loopback",
		"macvlan", "portmap", "ptp", "sbr", "static", "tap", "tuning", "vlan", "vrf",
	}
}

func isFileName(name string) bool { return !strings.Contains(name, "/") }

// wantedBinaries returns the reference plugins and those that networks name.
func wantedBinaries(networks []network) map[string]bool {
	wanted := map[string]bool{}
	for _, name := range referencePlugins() {
		wanted[name] = true
	}
	for _, n := range networks {
		for _, need := range n.needs() {
			if isFileName(need.name) {
				wanted[need.name] = true
			}
		}
	}
	return wanted
}

// findBinaries leaves out what is not on the path.
func findBinaries(path []string, wanted map[string]bool) (map[string]*binary, error) {
	binaries := make(map[string]*binary, len(wanted))
	for _, dir := range path {
		for name := range wanted {
			if binaries[name] != nil {
				continue
			}
			b, err := statBinary(filepath.Join(dir, name))
			if isTransient(err) {
				return nil, fmt.Errorf("%s: %w", dir, err)
			}
			if b != nil {
				binaries[name] = b
			}
		}
	}
	return binaries, nil
}

// statBinary follows libcni, where the first regular file wins even if it cannot be
// executed.
func statBinary(path string) (*binary, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, err
	}
	b := &binary{path: path, id: identify(&stat)}
	if stat.Mode&0o111 == 0 {
		b.problem = "is not executable (chmod +x it)"
	}
	return b, nil
}

// queryBinaries fills in each binary's queryResult, from the cache where it can.
func queryBinaries(ctx context.Context, binaries map[string]*binary, cache *answerCache) error {
	var group errgroup.Group
	group.SetLimit(maxRunning)
	queried := false
	for name, b := range binaries {
		if b.problem != "" {
			continue
		}
		var known bool
		if b.queryResult, known = cache.get(b.path, b.id); known {
			continue
		}
		queried = true
		group.Go(func() error {
			found, err := queryBinary(ctx, b.path, slices.Contains(referencePlugins(), name))
			if err == nil {
				b.queryResult = cache.put(b.path, b.id, found)
			}
			return err
		})
	}
	err := group.Wait()
	if queried {
		cache.commit()
	}
	return err
}
