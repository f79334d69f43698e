package host

import (
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Memory reports memory.totalbytes.
func Memory(cfg *setting.All) fingerprint.Fingerprinter {
	return reading(cfg, func(tree *files.Tree, r *report) error {
		total := int64(cfg.Client.MemoryTotalMB) * mebibyte
		if total == 0 {
			total = memTotal(tree.Value("proc/meminfo"))
		}
		if total <= 0 {
			r.warn("%s: gives no MemTotal; check that /proc is mounted, or set memory_total_mb", tree.Path("proc/meminfo"))
			return nil
		}
		r.set("memory.totalbytes", strconv.FormatInt(total, 10))
		return nil
	})
}

func memTotal(meminfo string) int64 {
	for line := range strings.Lines(meminfo) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[0] == "MemTotal:" {
			if kib := int64(number(fields[1])); kib > 0 && kib < 1<<50 {
				return kib * 1024
			}
		}
	}
	return 0
}
