// Command custom is the whole whorl program, with one more source of facts.
package main

import (
	"github.com/whorl-agent/whorl/command"

	"example.com/custom/licence"
)

func main() { command.Main(licence.Plugin) }
