package cli

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/agent"
	"github.com/whorl-agent/whorl/internal/retry"
)

// trimAfterStart returns the start's garbage to the system. An idle agent allocates
// so little that the runtime would hold on to it for minutes.
func trimAfterStart(ctx context.Context, running *agent.Agent) {
	select {
	case <-running.Ready():
	case <-ctx.Done():
	}
	if retry.Sleep(ctx, time.Second) { // until the first publishing and saving are done
		mappings := programMappings()
		debug.FreeOSMemory()
		unmap(mappings)
	}
}

// A mapping is a range of the process's addresses.
type mapping struct{ start, end uintptr }

// unmap takes pages of the binary out of the process, and leaves them in the page cache. Most were
// touched only to initialise libraries that this config never uses, and the kernel maps the others
// again at their next use.
func unmap(mappings []mapping) {
	for _, m := range mappings {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED)
	}
}

// programMappings returns the read-only mappings of the binary that are just as they are in its file.
func programMappings() (clean []mapping) {
	self, _ := os.Readlink("/proc/self/exe")
	table, _ := os.ReadFile("/proc/self/smaps")
	var start, end uintptr
	for line := range strings.Lines(string(table)) {
		switch fields := strings.Fields(line); {
		case len(fields) < 2:
		case !strings.HasSuffix(fields[0], ":"): // a mapping's first line
			if start, end = 0, 0; self != "" && strings.HasSuffix(line, " "+self+"\n") && !strings.Contains(fields[1], "w") {
				_, _ = fmt.Sscanf(fields[0], "%x-%x", &start, &end)
			}
		// A page that the loader or a debugger has written to would be lost.
		case fields[0] == "Anonymous:" && fields[1] == "0" && start < end:
			clean = append(clean, mapping{start, end})
		}
	}
	return clean
}
