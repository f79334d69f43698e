// Package storage fingerprints the volume on which tasks run.
package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name: "storage",
		// A run is a few system calls, so a longer one is waiting on a dead mount.
		Timeout: 2 * time.Second,
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			hints := fingerprint.Hints{Paths: collect.HereAndUnder(s.Root(), collect.MountTable), Subsystems: []string{"block"}}
			return fingerprint.WithHints(newFingerprinter(setting.Of(s)), hints), nil
		},
	}
}

func newFingerprinter(cfg *setting.All) fingerprint.Fingerprinter {
	return collect.Under(cfg.Root, func(tree *files.Tree, r *collect.Report) error {
		v, err := taskVolume(cfg)
		if err != nil {
			return err
		}
		mount := findMount(tree.Value(collect.MountTable), v.dir, v.device)
		if mount.point == "" {
			r.CannotTell("unique.storage.volume")
		}
		r.Set("unique.storage.volume", mount.source)

		total := uint64(cfg.Client.DiskTotalMB) * collect.MiB
		// The size of a ZFS dataset shrinks whenever another in its pool grows.
		if total == 0 && mount.fsType != "zfs" {
			total = v.size
		}
		if total > 0 {
			r.Set("unique.storage.bytestotal", strconv.FormatUint(total, 10))
		}
		return nil
	})
}

// volume is the file system that holds dir.
type volume struct {
	dir      string
	device   string // "major:minor"
	size     uint64
	readOnly bool
}

// taskVolume returns the volume of alloc_dir, else of data_dir's alloc, else of the root.
func taskVolume(cfg *setting.All) (volume, error) {
	switch {
	case cfg.Client.AllocDir != "":
		return volumeOf(cfg.Client.AllocDir)
	case cfg.DataDir != "":
		return volumeOf(filepath.Join(cfg.DataDir, "alloc"))
	}
	root, err := volumeOf(cfg.Root)
	if err != nil || !root.readOnly {
		return root, err
	}
	// A read-only root may be a small image, as on CoreOS and Talos. Tasks then write under /var.
	dir, err := securejoin.SecureJoin(filepath.Clean(cfg.Root), "var")
	if err != nil {
		return volume{}, fmt.Errorf("%s: %w; set alloc_dir or data_dir", filepath.Join(cfg.Root, "var"), files.Cause(err))
	}
	return volumeOf(dir)
}

func volumeOf(dir string) (volume, error) {
	dir, err := nearestExisting(dir)
	if err != nil {
		return volume{}, err
	}
	var stat unix.Stat_t
	var statfs unix.Statfs_t
	if err := cmp.Or(unix.Stat(dir, &stat), unix.Statfs(dir, &statfs)); err != nil {
		return volume{}, fmt.Errorf("%s: cannot measure its volume: %w", dir, err)
	}
	return volume{
		dir:      dir,
		device:   fmt.Sprintf("%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev)),
		size:     statfs.Blocks * uint64(statfs.Frsize),
		readOnly: statfs.Flags&unix.ST_RDONLY != 0,
	}, nil
}

// nearestExisting returns the real path of dir or of its closest ancestor that
// can be seen: Nomad may not have made its directories yet, and keeps them private.
func nearestExisting(dir string) (string, error) {
	path, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	for ; ; path = filepath.Dir(path) {
		resolved, err := filepath.EvalSymlinks(path)
		if err == nil {
			return resolved, nil
		}
		if path == "/" || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return "", fmt.Errorf("%s: %w; check alloc_dir and data_dir", dir, files.Cause(err))
		}
	}
}
