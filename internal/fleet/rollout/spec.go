package rollout

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/internal/glob"
)

// Step is something that a node runs. All but drain and undrain are stages too.
type Step string

// The steps.
const (
	Apply         Step = "apply"
	Upgrade       Step = "upgrade"
	Config        Step = "config"
	Interrupt     Step = "interrupt"
	PostInterrupt Step = "post_interrupt"
	Uninstall     Step = "uninstall"
	Drain         Step = "drain"
	Undrain       Step = "undrain"
)

// Spec is a package as its file gives it.
type Spec struct {
	Name     string            `json:"name"`
	Version  string            `json:"version"`
	Selector map[string]string `json:"selector,omitempty"`
	Budget   string            `json:"budget"` // a count, or a percentage
	Files    map[string]string `json:"files,omitempty"`
	Steps    map[Step]Action   `json:"steps,omitempty"`
}

// Action is what a step does.
type Action struct {
	Command []string      `json:"command,omitempty"`
	Check   []string      `json:"check,omitempty"`
	Timeout time.Duration `json:"timeout"`

	// For the interrupt.
	Daemons []string `json:"daemons,omitempty"`
	Reboot  bool     `json:"reboot,omitempty"`
	OnFiles []string `json:"on_files,omitempty"`
}

// action returns apply in place of a missing upgrade. Otherwise a new version would count
// as installed though nothing had run.
func (s Spec) action(step Step) (Action, bool) {
	action, found := s.Steps[step]
	if !found && step == Upgrade {
		action, found = s.Steps[Apply]
	}
	return action, found
}

func (s Spec) selects(facts map[string]string) bool {
	for key, want := range s.Selector {
		if value, found := facts[key]; !found || value != want {
			return false
		}
	}
	return true
}

// places turns the budget into a count, for this many selected nodes.
func (s Spec) places(nodes int) int {
	text, percent := strings.CutSuffix(s.Budget, "%")
	count, _ := strconv.Atoi(text) // Parse has checked it
	if percent {
		count = nodes * count / 100
	}
	return max(count, 1)
}

// interruptingFiles is a digest of the files that on_files names, or "" for none.
func (s Spec) interruptingFiles() string {
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(s.Files)) {
		if glob.Any(s.Steps[Interrupt].OnFiles, name) {
			text = fmt.Appendf(text, "%q%q", name, s.Files[name])
		}
	}
	if text == nil {
		return ""
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

func (s Spec) encoded() string {
	data, _ := json.Marshal(s) // it holds only strings and numbers
	return string(data)
}
