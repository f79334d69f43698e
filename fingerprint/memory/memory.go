// Package memory fingerprints how much memory the machine has.
package memory

import (
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name: "memory",
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			return fingerprint.WithHints(newFingerprinter(setting.Of(s)), fingerprint.Hints{Subsystems: []string{"memory"}}), nil
		},
	}
}

func newFingerprinter(cfg *setting.All) fingerprint.Fingerprinter {
	return collect.Under(cfg.Root, func(tree *files.Tree, r *collect.Report) error {
		total := int64(cfg.Client.MemoryTotalMB) * collect.MiB
		if total == 0 {
			total = memTotal(tree.Value("proc/meminfo"))
		}
		if total <= 0 {
			r.Warn("%s: gives no MemTotal; check that /proc is mounted, or set memory_total_mb", tree.Path("proc/meminfo"))
			r.CannotTell("memory.totalbytes")
			return nil
		}
		r.Set("memory.totalbytes", strconv.FormatInt(total, 10))
		return nil
	})
}

func memTotal(meminfo string) int64 {
	for line := range strings.Lines(meminfo) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[0] == "MemTotal:" {
			if kib := int64(collect.Number(fields[1])); kib > 0 && kib < 1<<50 {
				return kib * 1024
			}
		}
	}
	return 0
}
