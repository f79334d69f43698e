// Package command is the whole whorl program. A custom build is a main function that
// calls [Main] with its plugins.
package command

import (
	"os"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/cli"
)

// Main runs the whorl command in os.Args with the plugins added to the built-in
// sources, and exits. It takes the process's signals, so call it first in main.
// As process 1 it also reaps orphans.
func Main(plugins ...fingerprint.Plugin) {
	if !isInit() {
		os.Exit(cli.Main(plugins))
	}
	go func() { os.Exit(cli.Main(plugins)) }()
	reapOrphans()
}
