package nvidia

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/whorl-agent/whorl/internal/subprocess"
)

// replyMark precedes the helper's reply, because NVML may print to stdout as well.
const replyMark = "whorl-nvml-reply "

// helperReply passes between two copies of one binary, so it has no version.
type helperReply struct {
	Answer  answer
	Failure *failure
}

// RunHelper loads NVML from under root and writes what it says for a [Query] to
// read. NVML can crash or hang its process, so call this only in a child that
// exits afterwards. details is whether its arguments end in -details.
func RunHelper(stdout io.Writer, root string, details bool) error {
	var reply helperReply
	reply.Answer, reply.Failure = askNVML(root, details)
	line, err := json.Marshal(reply)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(stdout, "%s%s\n", replyMark, line)
	return err
}

func (m machine) askHelper(ctx context.Context) (answer, *failure) {
	if len(m.helper) == 0 {
		return answer{}, fail(unavailable, "this build does not use NVML")
	}
	argv := m.helper
	if m.details {
		argv = append(slices.Clip(argv), "-details")
	}
	out, err := subprocess.Run(ctx, subprocess.Command{Argv: argv, Timeout: m.helperTimeout})
	if err != nil {
		// The Go runtime names a crash first and ends with a dump of registers.
		if first, _, _ := bytes.Cut(out.Stderr, []byte("\n")); bytes.HasPrefix(first, []byte("SIG")) {
			return answer{}, fail(undecided, "NVML crashed: %s", subprocess.Tail(first))
		}
		return answer{}, fail(undecided, "NVML: %v", err)
	}
	var reply helperReply
	_, line, _ := bytes.Cut(out.Stdout, []byte(replyMark))
	if err := json.NewDecoder(bytes.NewReader(line)).Decode(&reply); err != nil {
		return answer{}, fail(undecided, "NVML: cannot read the reply of %s: %v", m.helper[0], err)
	}
	return reply.Answer, reply.Failure
}
