package e2e

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestAStarvedAgentLosesNoneOfAProgramsOutput(t *testing.T) {
	t.Parallel()
	strace := testenv.Program(t, "strace")
	testenv.Root(t)
	m := newMachine(t)
	m.write("facts", "")
	m.configure(`
		watch { enabled = true }
		fingerprinter "many" { command = ["/bin/cat", "$DIR/facts"], watch = ["$DIR/facts"], timeout = "50s" }`)
	a := m.start()
	startProcess(t, exec.Command(strace, "-f", "-b", "execve", "-o", "/dev/null", "-e", "trace=read",
		"-e", "inject=read:delay_enter=400000", "-p", strconv.Itoa(a.cmd.Process.Pid))).logs("attached")

	// More than one read takes, and less than the pipe holds.
	const count = 1900
	var facts strings.Builder
	for i := range count {
		fmt.Fprintf(&facts, "fact%04d=%s\n", i, strings.Repeat("x", 22))
	}
	m.write("facts.new", facts.String())
	m.rename("facts.new", "facts")
	if node := a.expect("many.fact0000~x"); node.Attributes[fmt.Sprintf("many.fact%04d", count-1)] == "" {
		t.Errorf("the last fact is missing, and the source is %+v", node.Fingerprinters["many"])
	}
}

func TestAThousandProgramsTakeTurns(t *testing.T) {
	m := newMachine(t)
	var config strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&config, "fingerprinter \"x%d\" { command = [\"/bin/echo\", \"ok=true\"], timeout = \"3s\" }\n", i)
	}
	m.configure(config.String())
	for name, status := range m.start().node().Fingerprinters {
		if strings.HasPrefix(name, "x") && status.State != client.StateOK {
			t.Fatalf("%s is %+v", name, status)
		}
	}
}
