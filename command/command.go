// Package command is the whole whorl program. A custom build is a main function that
// calls [Main] with its plugins.
package command

import (
	"os"
	"runtime"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/cli"
)

// maxProcessors is enough for whorl's work. The runtime keeps memory and threads for each one, which
// on a machine with hundreds of CPUs would be most of what an idle agent holds.
const maxProcessors = 4

func limitProcessors() {
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) > maxProcessors {
		runtime.GOMAXPROCS(maxProcessors)
	}
}

// Main runs the whorl command in os.Args with the plugins added to the built-in
// sources, and exits. It takes the process's signals, so call it first in main.
// As process 1 it also reaps orphans. It lowers GOMAXPROCS to 4, unless that variable is set.
func Main(plugins ...fingerprint.Plugin) {
	limitProcessors()
	if !isInit() {
		os.Exit(cli.Main(plugins))
	}
	go func() { os.Exit(cli.Main(plugins)) }()
	reapOrphans()
}
