package subprocess

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
)

const elfMagic = "\x7fELF"

// interpreterOf returns the program that a script's first line names, or "".
func interpreterOf(firstLine string) string {
	rest, isScript := strings.CutPrefix(firstLine, "#!")
	if words := strings.FieldsFunc(rest, func(r rune) bool { return r == ' ' || r == '\t' }); isScript && len(words) > 0 {
		return words[0]
	}
	return ""
}

// scriptProblem explains a script that is there, where the kernel says only that
// something is not, or that it has the wrong format.
func scriptProblem(firstLine string, refusal error) string {
	switch isScript := strings.HasPrefix(firstLine, "#!"); {
	case !errors.Is(refusal, syscall.ENOENT) && !errors.Is(refusal, syscall.ENOEXEC):
	case strings.HasPrefix(firstLine, "\ufeff"), strings.HasPrefix(firstLine, "\xff\xfe"):
		return "it starts with a byte-order mark; save it as UTF-8 without one"
	case isScript && strings.HasSuffix(firstLine, "\r"):
		return "it has CRLF line ends; save it with LF"
	case interpreterOf(firstLine) != "" && errors.Is(refusal, syscall.ENOENT):
		return fmt.Sprintf("its interpreter %q does not exist; install that, or correct the first line", interpreterOf(firstLine))
	case !isScript && !strings.HasPrefix(firstLine, elfMagic):
		return `it is no program; start a script with a line such as "#!/bin/sh"`
	}
	return ""
}
