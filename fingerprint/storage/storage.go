// Package storage fingerprints the volume on which tasks run.
package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"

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
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			return fingerprint.WithHints(newFingerprinter(setting.Of(s)), fingerprint.Hints{Subsystems: []string{"block"}}), nil
		},
	}
}

func newFingerprinter(cfg *setting.All) fingerprint.Fingerprinter {
	return collect.Under(cfg.Root, func(tree *files.Tree, r *collect.Report) error {
		dir := cfg.Client.AllocDir
		if dir == "" && cfg.DataDir != "" {
			dir = filepath.Join(cfg.DataDir, "alloc")
		}
		dir, err := nearestExisting(cmp.Or(dir, cfg.Root))
		if err != nil {
			return err
		}
		var stat unix.Stat_t
		var volume unix.Statfs_t
		if err := cmp.Or(unix.Stat(dir, &stat), unix.Statfs(dir, &volume)); err != nil {
			return fmt.Errorf("%s: cannot measure its volume: %w", dir, err)
		}
		device := fmt.Sprintf("%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev))
		mount := findMount(tree.Value("proc/self/mountinfo"), dir, device)
		r.Set("unique.storage.volume", mount.source)

		total := uint64(cfg.Client.DiskTotalMB) * collect.MiB
		// The size of a ZFS dataset shrinks whenever another in its pool grows.
		if total == 0 && mount.fsType != "zfs" {
			total = volume.Blocks * uint64(volume.Frsize)
		}
		if total > 0 {
			r.Set("unique.storage.bytestotal", strconv.FormatUint(total, 10))
		}
		return nil
	})
}

// nearestExisting returns the real path of dir or of its closest ancestor that
// can be seen: Nomad may not have made its folders yet, and keeps them private.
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

type mount struct {
	point, fsType, source string
	sameDevice            bool
}

// findMount returns the deepest and latest mount above dir. One on dir's own
// device wins, since a deeper one may be hidden. The device alone would not do:
// a btrfs subvolume has a number that mountinfo does not show.
func findMount(mountinfo, dir, device string) mount {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	var best mount
	for line := range strings.Lines(mountinfo) {
		head, tail, _ := strings.Cut(line, " - ")
		place, origin := strings.SplitN(head, " ", 6), strings.SplitN(tail, " ", 3)
		if len(place) < 6 || len(origin) < 3 {
			continue
		}
		m := mount{point: unescape(place[4]), fsType: origin[0], source: unescape(origin[1]), sameDevice: place[2] == device}
		if m.point != "/" && !strings.HasPrefix(dir+"/", m.point+"/") {
			continue
		}
		if m.sameDevice && !best.sameDevice || m.sameDevice == best.sameDevice && len(m.point) >= len(best.point) {
			best = m
		}
	}
	return best
}
