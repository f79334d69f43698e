// Command whorl keeps a Linux machine's description true while the machine changes.
package main

import "github.com/whorl-agent/whorl/command"

func main() { command.Main() }
