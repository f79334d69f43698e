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

// Step is something that a node runs. The first six are stages too.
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
	// These two run no command. They wait for the node to be sound, before and after its undrain.
	Require Step = "require"
	Soak    Step = "soak"
)

// Spec is a package as its file gives it.
type Spec struct {
	Name     string            `json:"name"`
	Version  string            `json:"version"`
	Selector map[string]string `json:"selector,omitempty"`
	Budget   string            `json:"budget"` // a count, or a percentage
	Files    map[string]string `json:"files,omitempty"`
	Steps    map[Step]Action   `json:"steps,omitempty"`

	// Guards is nil for a package that uses only what the first release has.
	Guards *Guards `json:"guards,omitempty"`
	// Summary is all that decisions need of the files, so that those can be stored apart.
	Summary Summary `json:"summary,omitzero"`
}

// Guards are the settings that stop a bad change.
type Guards struct {
	Require string `json:"require,omitempty"`
	// Template is set if Require is the content of a JSON string.
	Template       bool          `json:"template,omitempty"`
	RequireTimeout time.Duration `json:"require_timeout"`
	Soak           time.Duration `json:"soak,omitempty"`
	Canary         *Canary       `json:"canary,omitempty"`
	Undo           bool          `json:"undo,omitempty"`
}

// Canary says which nodes go first. It has a Selector or a Count.
type Canary struct {
	Selector map[string]string `json:"selector,omitempty"`
	Count    int               `json:"count,omitempty"`
	Manual   bool              `json:"manual,omitempty"`
}

// Summary has two digests, each empty for no files.
type Summary struct {
	Files        string `json:"files,omitempty"`
	Interrupting string `json:"interrupting,omitempty"`
}

func (s Spec) guards() Guards {
	if s.Guards == nil {
		return Guards{}
	}
	return *s.Guards
}

// summarized returns the spec with its Summary, and with or without its files.
func (s Spec) summarized(keepFiles bool) Spec {
	if s.Summary == (Summary{}) {
		s.Summary = Summary{s.digestOf([]string{"*"}), s.digestOf(s.Steps[Interrupt].OnFiles)}
	}
	if !keepFiles {
		s.Files = nil
	}
	return s
}

// digest is the same for two specs that leave a node the same: by their version and files.
func (s Spec) digest() string { return s.Version + "/" + s.summarized(false).Summary.Files }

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
	switch action, found := s.Steps[step]; {
	case step == Require:
		return action, s.Guards != nil
	case step == Soak:
		return action, s.guards().Soak > 0
	case step == Upgrade && !found:
		return s.action(Apply)
	default:
		return action, found
	}
}

func matches(selector, facts map[string]string) bool {
	for key, want := range selector {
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
func (s Spec) interruptingFiles() string { return s.summarized(false).Summary.Interrupting }

func (s Spec) digestOf(globs []string) string {
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(s.Files)) {
		if glob.Any(globs, name) {
			text = fmt.Appendf(text, "%q%q", name, s.Files[name])
		}
	}
	if text == nil {
		return ""
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// encoded is the same for two specs that say the same, wherever their files are.
func (s Spec) encoded() string { return encode(s.summarized(false)) }

func encode[T any](value T) string {
	data, _ := json.Marshal(value) // these types hold only strings and numbers
	return string(data)
}
