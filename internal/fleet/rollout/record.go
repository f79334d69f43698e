package rollout

import (
	"slices"

	"github.com/whorl-agent/whorl/api"
)

// Rollout is the fleet's record of one package.
type Rollout struct {
	// Spec has passed the gate, and is what nodes work toward.
	Spec Spec `json:"spec"`
	// Revision rises with each version, and each time the gate opens.
	Revision int `json:"revision"`
	// Pending has other files under the same version, and waits at the gate.
	Pending  *Spec `json:"pending,omitempty"`
	Places   int   `json:"places"`
	Paused   bool  `json:"paused,omitempty"`
	Deleting bool  `json:"deleting,omitempty"`

	// The first release drops the fields from here on when it writes the record.

	// Applied rises with each revision, also across a restored or wiped etcd. It is a Unix time in nanoseconds.
	Applied int64 `json:"applied,omitempty"`
	// Undoes is the revision that this one takes back, or 0.
	Undoes int `json:"undoes,omitempty"`
	// Base is what nodes outside the canary go on with, if they were at work when it began.
	Base *Base `json:"base,omitempty"`
	// CanaryPassed is set once its nodes are complete, and Finished once all have been.
	CanaryPassed bool `json:"canary_passed,omitempty"`
	Promoted     bool `json:"promoted,omitempty"`
	Finished     bool `json:"finished,omitempty"`
}

// Base is an earlier revision.
type Base struct {
	Spec     Spec `json:"spec"`
	Revision int  `json:"revision"`
}

// guarded reports whether the rollout needs format 2.
func (r Rollout) guarded() bool {
	return r.Spec.Guards != nil || r.Pending != nil && r.Pending.Guards != nil
}

// inCanary reports whether only the canary's nodes may begin.
func (r Rollout) inCanary() bool {
	c := r.Spec.guards().Canary
	return c != nil && !r.Deleting && r.Undoes == 0 && (!r.CanaryPassed || c.Manual && !r.Promoted)
}

// undoesItself is false for an undo, so that none loops, and once every node has been
// complete, so that one new machine cannot take a whole fleet back.
func (r Rollout) undoesItself() bool {
	return r.Spec.guards().Undo && !r.Deleting && r.Undoes == 0 && !r.Finished
}

// Progress is one node's record of one package. The zero value is "not taking part".
type Progress struct {
	// Version and Revision are what Stage and State are about. If the rollout has
	// moved on, follow says what they mean now.
	Version  string           `json:"version"`
	Revision int              `json:"revision"`
	Stage    Step             `json:"stage"`
	State    api.RolloutState `json:"state"`
	// StagesDone is set when only undrain is left.
	StagesDone bool `json:"stages_done,omitempty"`

	Started   bool   `json:"started,omitempty"` // ever
	Working   bool   `json:"working,omitempty"` // from the first step until complete
	Installed string `json:"installed,omitempty"`

	// Running is the step in flight, and Runs counts those that began.
	Running Step `json:"running,omitempty"`
	Runs    int  `json:"runs,omitempty"`
	// RebootFrom is the boot in which a reboot was asked for.
	RebootFrom string `json:"reboot_from,omitempty"`

	// InterruptDue stays set until the node is complete, since files that were
	// changed and changed back may have been loaded in between.
	InterruptDue bool `json:"interrupt_due,omitempty"`
	Drained      bool `json:"drained,omitempty"`
	UndrainDue   bool `json:"undrain_due,omitempty"`
	// Files is the digest of the interrupting files that work last began with.
	Files string `json:"files,omitempty"`

	Failure Failure `json:"failure,omitzero"`

	// The first release drops the fields from here on when it writes the record.

	// Machine names the state_dir of the writer, and Serial counts its writes.
	Machine string `json:"machine,omitempty"`
	Serial  int    `json:"serial,omitempty"`
	// Digest is that of the spec of Revision, and Applied that of the last revision that the node worked on.
	Digest  string `json:"digest,omitempty"`
	Applied int64  `json:"applied,omitempty"`
	// Done is the digest that the node was last complete on, until it begins again.
	Done string `json:"done,omitempty"`
	// Installing is set from the start of an apply or an upgrade until one succeeds.
	Installing bool `json:"installing,omitempty"`
	// Ran is the last stage whose step succeeded.
	Ran Step `json:"ran,omitempty"`

	// Passed names, with commas, the conditions that passed before the first step.
	Passed string `json:"passed,omitempty"`
	// Verified is set once require has held, and Soaking once only the soak is left.
	Verified bool `json:"verified,omitempty"`
	SoakDue  bool `json:"soak_due,omitempty"`
	Soaking  bool `json:"soaking,omitempty"`
}

// isOn reports whether the record is about a rollout's present revision.
func (p Progress) isOn(r Rollout) bool {
	if p.Digest == "" {
		return p.Revision == r.Revision && p.Version == r.Spec.Version
	}
	return p.Digest == r.Spec.digest()
}

func (p Progress) isCompleteOn(r Rollout) bool { return p.State == api.RolloutComplete && p.isOn(r) }

// isAhead reports whether the node has worked on a revision that etcd has lost. It then
// runs nothing, since following the record would be a downgrade that nobody asked for.
func (p Progress) isAhead(r Rollout) bool {
	later := p.Applied > r.Applied && (r.Applied != 0 || p.Revision > r.Revision)
	return later && !r.Deleting && !p.isOn(r) && p.Done != r.Spec.digest()
}

// shownStage never names a step that the package lacks.
func (p Progress) shownStage(spec Spec) string {
	order := []Step{Apply, Config, Interrupt, PostInterrupt}
	at := max(slices.Index(order, p.Stage), 0)
	earlier := slices.Clone(order[:at+1])
	slices.Reverse(earlier)
	candidates := slices.Concat([]Step{p.Stage}, order[at:], earlier)
	switch {
	case p.Stage == Uninstall:
		candidates = []Step{Uninstall}
	case p.StagesDone || p.State == api.RolloutComplete:
		candidates = slices.Concat([]Step{p.Ran}, earlier)
	}
	for _, step := range candidates {
		if _, has := spec.Steps[step]; has {
			return string(step)
		}
	}
	return "none"
}

// Failure is the last of a step's failures in a row.
type Failure struct {
	Step   Step   `json:"step"`
	Count  int    `json:"count"`
	Error  string `json:"error"`
	Output string `json:"output"`
}

// isRemoved is for what a machine keeps of a record that it has deleted: only its Serial, by
// which it knows an older one that a restore brings back.
func (p Progress) isRemoved() bool { return p.Serial != 0 && p == Progress{Serial: p.Serial} }
