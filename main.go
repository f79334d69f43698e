// Command whorl keeps a Linux machine's description true while the machine changes.
package main

import (
	"os"

	"github.com/whorl-agent/whorl/internal/cli"
)

// Set by make, with -ldflags -X.
var version, commit string

func main() { os.Exit(cli.Main(cli.Build{Version: version, Commit: commit})) }
