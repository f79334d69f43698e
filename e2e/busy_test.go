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
	// Whether one run would lose output depends on which thread is delayed first.
	sources, config := strings.Fields("a b c d e f"), "watch { enabled = true }\n"
	for _, name := range sources {
		config += fmt.Sprintf(`fingerprinter %q { command = ["/bin/cat", "$DIR/facts"], watch = ["$DIR/facts"], timeout = "50s" }`+"\n", name)
	}
	m.configure(config)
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
	for _, name := range sources {
		if node := a.expect(name + ".fact0000~x"); node.Attributes[fmt.Sprintf("%s.fact%04d", name, count-1)] == "" {
			t.Errorf("the last fact of %s is missing, and the source is %+v", name, node.Fingerprinters[name])
		}
	}
}

// It is not parallel, since it takes the whole machine.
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
