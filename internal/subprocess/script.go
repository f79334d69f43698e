package subprocess

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// scriptProblem explains a script that is there, where the kernel says only that
// something is not, or that it has the wrong format.
func scriptProblem(cmd *exec.Cmd, refusal error) string {
	if !errors.Is(refusal, syscall.ENOENT) && !errors.Is(refusal, syscall.ENOEXEC) {
		return ""
	}
	file, err := os.OpenFile(cmd.Path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	head := make([]byte, 256) // as much as the kernel reads
	size, _ := file.Read(head)
	line, _, _ := strings.Cut(string(head[:size]), "\n")
	rest, isScript := strings.CutPrefix(line, "#!")
	switch words := strings.Fields(rest); {
	case strings.HasPrefix(line, "\ufeff"), strings.HasPrefix(line, "\xff\xfe"):
		return "it starts with a byte-order mark; save it as UTF-8 without one"
	case isScript && strings.HasSuffix(line, "\r"):
		return "it has CRLF line ends; save it with LF"
	case isScript && len(words) > 0 && errors.Is(refusal, syscall.ENOENT):
		return fmt.Sprintf("its interpreter %q does not exist; install that, or correct the first line", words[0])
	case !isScript && !strings.HasPrefix(line, "\x7fELF"):
		return `it is no program; start a script with a line such as "#!/bin/sh"`
	}
	return ""
}
