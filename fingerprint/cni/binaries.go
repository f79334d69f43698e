package cni

import (
	"cmp"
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

// program names a plugin, and where to look for it.
type program struct {
	name string
	dir  string // searched before cni_path, if not ""
}

// binaries are the programs that were found.
type binaries map[program]*binary

// binary is a plugin's file.
type binary struct {
	path   string
	target string // where path leads, if under -root the kernel would not go there
	id     identity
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

func isReference(name string) bool { return slices.Contains(referencePlugins(), name) }

func isFileName(name string) bool { return !strings.Contains(name, "/") }

// wantedPrograms returns the reference plugins and those that networks call.
func wantedPrograms(candidates []*candidate) map[program]bool {
	wanted := map[program]bool{}
	for _, name := range referencePlugins() {
		wanted[program{name: name}] = true
	}
	for _, c := range candidates {
		for _, need := range c.needs {
			if isFileName(need.name) {
				wanted[need.program] = true
			}
		}
	}
	return wanted
}

// findBinaries leaves out what is not on the path.
func findBinaries(h host, path []string, wanted map[program]bool) (binaries, error) {
	found := make(binaries, len(wanted))
	for p := range wanted {
		dirs := path
		if p.dir != "" {
			dirs = append([]string{p.dir}, path...)
		}
		for _, dir := range dirs {
			b, err := findBinary(h, filepath.Join(dir, p.name))
			if isTransient(err) {
				return nil, fmt.Errorf("%s: %w", dir, err)
			}
			if b != nil {
				found[p] = b
				break
			}
		}
	}
	return found, nil
}

func findBinary(h host, path string) (*binary, error) {
	target, err := h.resolve(path)
	if err != nil {
		return nil, err
	}
	b, err := statBinary(target)
	if b != nil && target != path {
		b.path, b.target = path, target
	}
	return b, err
}

// equal compares all that a verdict takes from a binary.
func (b *binary) equal(other *binary) bool {
	return b.path == other.path && b.problem == other.problem && slices.Equal(b.Protocols, other.Protocols)
}

func (b *binary) file() string { return cmp.Or(b.target, b.path) }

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
func queryBinaries(ctx context.Context, found binaries, cache *answerCache) error {
	var group errgroup.Group
	group.SetLimit(maxRunning)
	queried := map[string]*binary{} // by path
	for p, b := range found {
		if b.problem != "" {
			continue
		}
		if same := queried[b.path]; same != nil {
			found[p] = same
			continue
		}
		var known bool
		if b.queryResult, known = cache.get(b.path, b.id); known {
			continue
		}
		queried[b.path] = b
		group.Go(func() error {
			result, err := queryBinary(ctx, b)
			if err == nil {
				b.queryResult = cache.put(b, result)
			}
			return err
		})
	}
	err := group.Wait()
	if len(queried) > 0 {
		cache.commit()
	}
	return err
}
