// Package command is the whole whorl program. A custom build is a main function that
// calls [Main] with its plugins.
package command

import (
	"os"
	"runtime"
	"runtime/debug"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/cli"
)

// maxProcessors is enough for whorl's work. The runtime keeps memory and threads for each one, which
// on a machine with hundreds of CPUs would be most of what an idle agent holds.
const maxProcessors = 4

// gcPercent also sets the smallest heap that is collected, here 6 MB. At Go's 4 MB, a collection
// falls into one reload of four.
const gcPercent = 150

func tuneRuntime() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) > maxProcessors {
		runtime.GOMAXPROCS(maxProcessors)
	}
}

// Main runs the whorl command in os.Args with the plugins added to the built-in
// sources, and exits. It takes the process's signals, so call it first in main.
// As process 1 it also reaps orphans. It lowers GOMAXPROCS to 4 and raises GOGC to 150,
// unless those variables are set.
func Main(plugins ...fingerprint.Plugin) {
	tuneRuntime()
	if !isInit() {
		os.Exit(cli.Main(plugins))
	}
	go func() { os.Exit(cli.Main(plugins)) }()
	reapOrphans()
}
