package rollout

import "github.com/whorl-agent/whorl/api"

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

	canary bool // the node is one of the canary's
	// passing names its conditions that pass, and unjudged is set while any has yet to be judged.
	passing  string
	unjudged bool
	// unfit is set while a condition with an action is failing.
	unfit bool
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
	case p.Running == Soak: // nobody watched the node for a while
		p.Verified, p.Soaking = false, false
	}
	p.Running = ""

	outside := r.inCanary() && !s.canary && (!p.Working || !p.isOn(r))
	switch {
	case p.isAhead(r), outside && p.Working && r.Base == nil:
		return p, p.Working
	case outside && p.Working:
		r.Spec, r.Revision, r.Applied, outside = r.Base.Spec, r.Base.Revision, p.Applied, false
	}
	p = follow(p, r)
	// The conditions that pass before the first step must be known.
	mayBegin := !outside && (!s.unjudged || r.Spec.Guards == nil)
	if p.Working || mayBegin && s.hasPlace && s.allowed && !r.Paused && (p.Started || s.selected && !r.Deleting) {
		p = p.workOn(r, s.passing)
	}

	switch {
	case p.State == api.RolloutComplete && p.Stage == Uninstall:
		return Progress{}, false
	case p.State == api.RolloutComplete:
		p.Done = p.Digest
		return p, false
	case !p.Working && !s.allowed, !p.Started && (!s.selected || r.Deleting):
		return Progress{}, false
	case !p.Working:
		return p, mayBegin
	case !s.hasPlace || !s.allowed || r.Paused, p.State == api.RolloutErroring && !s.retryDue, p.next() == Undrain && s.unfit:
		return p, true
	}
	return p.begin(r.Spec, s.bootID), true
}

// specOf returns the spec that a node's running step is from.
func (r Rollout) specOf(p Progress) Spec {
	if r.inCanary() && r.Base != nil && !p.isOn(r) {
		return r.Base.Spec
	}
	return r.Spec
}

// follow derives what a change of the rollout means for one node. So one write
// to the rollout is enough to make every node run config again.
func follow(p Progress, r Rollout) Progress {
	midInstall := p.Running != "" && p.installing()
	switch {
	case p.isAhead(r):
		return p
	case r.Deleting && p.Stage != "":
		if p.Stage != Uninstall && !midInstall {
			p = p.restartAt(Uninstall)
		}
	case p.Done == r.Spec.digest() && p.State != api.RolloutComplete: // what it was waiting for has been taken back
		p.Stage, p.State = PostInterrupt, api.RolloutComplete
	case p.Version != r.Spec.Version && midInstall:
		return p
	case p.Version != r.Spec.Version && p.Digest != "" && p.Installed == r.Spec.Version && !p.Installing: // it never began the version in between
		p = p.restartAt(Config)
	case p.Version != r.Spec.Version && p.Installed == "":
		p = p.restartAt(Apply)
	case p.Version != r.Spec.Version:
		p = p.restartAt(Upgrade)
	case !p.isOn(r) && !p.installing():
		p = p.restartAt(Config)
	}
	if !r.Deleting {
		p.Version, p.Revision, p.Digest = r.Spec.Version, r.Revision, r.Spec.digest()
	}
	return p
}

// installing reports whether the stage does not depend on the config, and so must not be cancelled.
func (p Progress) installing() bool {
	return p.Stage == Apply || p.Stage == Upgrade || p.Stage == Uninstall
}

func (p Progress) restartAt(stage Step) Progress {
	p.Stage, p.State, p.StagesDone, p.RebootFrom, p.Failure = stage, api.RolloutWaiting, false, "", Failure{}
	if p.Verified, p.Soaking = false, false; p.Working {
		p.State = api.RolloutInProgress
	}
	return p
}

// cancels reports whether a change of the rollout has made the running step, which is from
// spec, pointless. Only a config update cancels a command, and nothing cancels a reboot.
func cancels(r Rollout, spec Spec, p Progress) bool {
	switch now := r.specOf(p); {
	case r.inCanary() && r.Base != nil && now.digest() == spec.digest():
		return p.waits() && encode(now.Guards) != encode(spec.Guards)
	case p.waits():
		return r.Deleting || !p.isOn(r) || encode(r.Spec.Guards) != encode(spec.Guards)
	}
	return r.Spec.Version == p.Version && !p.isOn(r) && !p.installing() && p.RebootFrom == "" && p.Running != Drain
}

// waits reports whether the running step only waits for the node to be sound.
func (p Progress) waits() bool { return p.Running == Require || p.Running == Soak }

func (p Progress) next() Step {
	switch {
	case p.Soaking:
		return Soak
	case p.StagesDone && !p.Verified && p.Stage != Uninstall:
		return Require
	case p.StagesDone:
		return Undrain
	case p.InterruptDue && !p.Drained && p.Stage != Uninstall:
		return Drain
	default:
		return p.Stage
	}
}

// workOn begins or goes on with a revision.
func (p Progress) workOn(r Rollout, passing string) Progress {
	if p.State == api.RolloutComplete {
		return p
	}
	if !p.Working {
		p.Passed, p.Done = passing, ""
	}
	p.Applied, p.SoakDue = r.Applied, r.Spec.guards().Soak > 0 && p.Stage != Uninstall
	return p.skipAbsentSteps(r.Spec)
}

// skipAbsentSteps moves on to a step that the package has, or to complete.
func (p Progress) skipAbsentSteps(spec Spec) Progress {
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
		ran := p.Ran
		p.Running = step
		p = p.finish(stepResult{})
		p.Ran = ran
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
	case p.Running == Apply, p.Running == Upgrade:
		p.Installing = true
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
		if step == Soak {
			p.Verified, p.Soaking = false, false
		}
		return p
	}
	if step == p.Stage {
		p.Ran = step
	}
	p.State, p.Failure, p.RebootFrom = api.RolloutInProgress, Failure{}, ""
	switch {
	case step == Drain:
		p.Drained, p.UndrainDue = true, true
	case step == Apply, step == Upgrade:
		p.Installed, p.Installing, p.Stage = p.Version, false, Config
	case step == Config && p.InterruptDue:
		p.Stage = Interrupt
	case step == Interrupt:
		p.Stage = PostInterrupt
	case step == Require:
		p.Verified = true
	case step == Undrain && p.SoakDue:
		p.Drained, p.UndrainDue, p.Soaking = false, false, true
	case step == Undrain, step == Soak:
		p.State, p.Done = api.RolloutComplete, p.Digest
		p.Passed, p.Verified, p.SoakDue, p.Soaking = "", false, false, false
		p.StagesDone, p.Working, p.InterruptDue, p.Drained, p.UndrainDue = false, false, false, false, false
	default:
		p.StagesDone = true
	}
	return p
}

// maxStepFailures is how often in a row a step may fail before on_failure applies.
const maxStepFailures = 3

// hasFailed reports a failure to which on_failure applies.
func (p Progress) hasFailed() bool {
	f := p.Failure
	return p.State == api.RolloutErroring && (f.Step == Require || f.Step == Soak || f.Count >= maxStepFailures)
}

// truer returns a node's own record unless the fleet's is newer, and whether the two
// disagreed. The machine names the node's state_dir. If vouched, that state_dir was in use
// when an older whorl wrote the fleet's record.
func truer(stored, own Progress, machine string, vouched bool) (p Progress, disagreed bool) {
	none := Progress{}
	switch {
	case stored == own:
		return own, false
	case stored.Machine == machine && stored.Serial > own.Serial: // the agent died between its two writes
		return stored, false
	case own.isRemoved():
		return none, stored.Started && stored.Serial+1 != own.Serial
	case stored.Machine == "" && stored != none && (own == none && vouched || own != none && stored.Runs >= own.Runs):
		return stored, false
	case own == none && stored.UndrainDue: // the scheduler remembers a drain, whatever the disk does
		return Progress{Started: true, Working: true, UndrainDue: true}, true
	}
	return own, stored.Started || own.Started
}
