package web

import (
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/overview"
	"github.com/whorl-agent/whorl/internal/rules"
)

// command is for the reader to copy. The page never acts.
type command struct {
	Purpose string `json:"purpose"`
	Line    string `json:"line"`
}

// withCommand adds a command that has a name in place of NAME. The name is someone else's text, so it
// is quoted. One that a terminal, a flag parser or some shell would still act on gets no command.
func withCommand(commands []command, purpose, line, name string) []command {
	if name == "" || name[0] == '-' || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) || r == '\\' }) {
		return commands
	}
	if strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-", r)
	}) {
		name = "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
	}
	return append(commands, command{purpose, strings.Replace(line, "NAME", name, 1)})
}

func (s *server) nodeCommands(n overview.Node) []command {
	if n.Gone && s.Agent != nil {
		return withCommand([]command{}, "If it has left for good, free what it holds", "whorl fleet forget NAME", n.Name)
	}
	commands := []command{{"On the node, see the whole explanation", "whorl explain"}}
	for _, c := range n.Conditions {
		switch c.Action {
		case rules.Applied:
			commands = withCommand(commands, "On the node, let work back before the repair", "whorl silence NAME -for 1h", c.Name)
		case rules.Silenced:
			commands = withCommand(commands, "On the node, end the silence", "whorl silence NAME -for 0", c.Name)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(n.Facts)) {
		if gpu, isReason := strings.CutSuffix(key, ".reason"); isReason && strings.HasPrefix(key, "gpu.") && strings.Contains(n.Facts[key], "Xid") {
			commands = withCommand(commands, "On the node, once the GPU is reset", "whorl clear NAME", gpu)
		}
	}
	return commands
}

func rolloutCommands(status api.RolloutStatus) []command {
	commands := []command{}
	add := func(applies bool, purpose, verb string) {
		if applies {
			commands = withCommand(commands, purpose, "whorl rollout "+verb+" NAME", status.Package)
		}
	}
	failing := slices.ContainsFunc(status.Nodes, func(n api.RolloutNode) bool { return n.State == api.RolloutErroring })
	add(status.Canary == api.CanaryAwaitsPromotion, "Let the other nodes begin", "promote")
	add(failing, "See what the failing steps printed", "output")
	add(failing, "Try the failing steps again now", "retry")
	add(status.Paused, "Go on", "resume")
	add(!status.Paused && !status.Done, "Begin no more steps", "pause")
	add(!status.Deleting && status.Undoes == 0 && (!status.Done || status.Revision > 1), "Take this revision back", "undo")
	return commands
}
