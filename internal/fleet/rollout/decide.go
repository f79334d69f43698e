package rollout

import "github.com/whorl-agent/whorl/api"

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
}

// Failure is the last of a step's failures in a row.
type Failure struct {
	Step   Step   `json:"step"`
	Count  int    `json:"count"`
	Error  string `json:"error"`
	Output string `json:"output"`
}

// stepResult is how a run ended. It has no Error if it succeeded.
type stepResult struct {
	run           int
	error, output string
}

// decisionInput is all that a node's next decision depends on.
type decisionInput struct {
	rollout  Rollout
	progress Progress
	// stepResult is that of the last run, until it is recorded. Without one, a run that
	// progress shows was lost with its agent.
	result   stepResult
	bootID   string
	allowed  bool
	selected bool
	hasPlace bool
	retryDue bool
}

// decide returns a node's next record, and whether it needs a place. If the record
// has a Running step, the node runs that once the record is stored.
func decide(s decisionInput) (p Progress, needsPlace bool) {
	p, r := s.progress, s.rollout
	switch {
	case p.RebootFrom != "" && s.bootID != "" && p.RebootFrom != s.bootID:
		p.Running = Interrupt
		p = p.finish(stepResult{})
	case p.Running != "" && p.Runs == s.result.run:
		p = p.finish(s.result)
	}
	p.Running = ""
	p = follow(p, r)
	if p.Working || s.hasPlace && s.allowed && !r.Paused && (p.Started || s.selected && !r.Deleting) {
		p = p.skipAbsentSteps(r.Spec)
	}

	switch {
	case p.State == api.RolloutComplete && p.Stage == Uninstall:
		return Progress{}, false
	case p.State == api.RolloutComplete:
		return p, false
	case !p.Working && !s.allowed, !p.Started && (!s.selected || r.Deleting):
		return Progress{}, false
	case !s.hasPlace || !s.allowed || r.Paused, p.State == api.RolloutErroring && !s.retryDue:
		return p, true
	}
	return p.begin(r.Spec, s.bootID), true
}

// follow derives what a change of the rollout means for one node. So one write
// to the rollout is enough to make every node run config again.
func follow(p Progress, r Rollout) Progress {
	midInstall := p.Running != "" && p.installing()
	switch {
	case r.Deleting && p.Stage != "":
		if p.Stage != Uninstall && !midInstall {
			p = p.restartAt(Uninstall)
		}
	case p.Version != r.Spec.Version && midInstall:
		return p
	case p.Version != r.Spec.Version && p.Installed == "":
		p = p.restartAt(Apply)
	case p.Version != r.Spec.Version:
		p = p.restartAt(Upgrade)
	case p.Revision != r.Revision && !p.installing():
		p = p.restartAt(Config)
	}
	if !r.Deleting {
		p.Version, p.Revision = r.Spec.Version, r.Revision
	}
	return p
}

// installing reports whether the stage does not depend on the config, and so must not be cancelled.
func (p Progress) installing() bool {
	return p.Stage == Apply || p.Stage == Upgrade || p.Stage == Uninstall
}

func (p Progress) restartAt(stage Step) Progress {
	p.Stage, p.State, p.StagesDone, p.RebootFrom, p.Failure = stage, api.RolloutWaiting, false, "", Failure{}
	if p.Working {
		p.State = api.RolloutInProgress
	}
	return p
}

// cancels reports whether a config update has made the running step pointless. A reboot cannot be cancelled.
func cancels(r Rollout, p Progress) bool {
	return r.Spec.Version == p.Version && r.Revision != p.Revision && !p.installing() && p.RebootFrom == "" && p.Running != Drain
}

func (p Progress) next() Step {
	switch {
	case p.StagesDone:
		return Undrain
	case p.InterruptDue && !p.Drained && p.Stage != Uninstall:
		return Drain
	default:
		return p.Stage
	}
}

// skipAbsentSteps moves on to a step that the package has, or to complete.
func (p Progress) skipAbsentSteps(spec Spec) Progress {
	if p.State == api.RolloutComplete {
		return p
	}
	interrupt, interrupts := spec.Steps[Interrupt]
	if files := spec.interruptingFiles(); p.installing() || p.Stage == Config && !p.StagesDone {
		p.InterruptDue = p.InterruptDue || interrupts && (interrupt.OnFiles == nil || files != p.Files)
		p.Files = files
	}
	p.Started, p.Working = true, true
	for p.State != api.RolloutComplete {
		step := p.next()
		if _, has := spec.action(step); has && (step != Undrain || p.UndrainDue) {
			break
		}
		p.Running = step
		p = p.finish(stepResult{})
	}
	return p
}

func (p Progress) begin(spec Spec, bootID string) Progress {
	p.Running = p.next()
	p.Runs++
	if p.State != api.RolloutErroring {
		p.State = api.RolloutInProgress
	}
	switch action, _ := spec.action(p.Running); {
	case p.Running == Drain: // even half a drain must be undone
		p.UndrainDue = true
	case p.Running == Undrain:
		p.Drained = false
	case action.Reboot:
		p.RebootFrom = bootID
	}
	return p
}

// finish applies a result to the record as it was when the run began, old
// revision and all. So follow, afterwards, cannot mistake it for newer work.
func (p Progress) finish(o stepResult) Progress {
	step := p.Running
	p.Running = ""
	if o.error != "" {
		p.State, p.Failure = api.RolloutErroring, Failure{step, p.Failure.Count + 1, o.error, o.output}
		return p
	}
	p.State, p.Failure, p.RebootFrom = api.RolloutInProgress, Failure{}, ""
	switch {
	case step == Drain:
		p.Drained, p.UndrainDue = true, true
	case step == Apply, step == Upgrade:
		p.Installed, p.Stage = p.Version, Config
	case step == Config && p.InterruptDue:
		p.Stage = Interrupt
	case step == Interrupt:
		p.Stage = PostInterrupt
	case step == Undrain:
		p.State = api.RolloutComplete
		p.StagesDone, p.Working, p.InterruptDue, p.Drained, p.UndrainDue = false, false, false, false, false
	default:
		p.StagesDone = true
	}
	return p
}
