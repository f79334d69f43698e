package rollout

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/api"
)

func specWith(version, config string, steps ...Step) Spec {
	spec := Spec{Name: "p", Version: version, Budget: "1", Files: map[string]string{"a.conf": config}, Steps: map[Step]Action{}}
	for _, step := range steps {
		spec.Steps[step] = Action{Command: []string{"x"}}
	}
	return spec
}

func fullSpec(version, config string) Spec {
	return specWith(version, config, Apply, Upgrade, Config, Interrupt, PostInterrupt, Uninstall, Drain, Undrain)
}

// gated has a new config waiting.
func gated() Rollout {
	return Rollout{Spec: fullSpec("1.0.0", "old"), Revision: 1, Pending: new(fullSpec("1.0.0", "new")), Places: 1}
}

func at(stage Step, state api.RolloutState) Progress {
	p := Progress{Version: "1.0.0", Revision: 1, Stage: stage, State: state, Started: true, Installed: "1.0.0"}
	if state == api.RolloutInProgress || state == api.RolloutErroring {
		p.Working, p.InterruptDue, p.Drained, p.UndrainDue, p.Runs = true, true, true, true, 1
	}
	if state == api.RolloutInProgress {
		p.Running = stage
	}
	return p
}

func decideNow(r Rollout, p Progress, o stepResult) Progress {
	p, _ = decide(decisionInput{rollout: r, progress: p, result: o, allowed: true, selected: true, hasPlace: true, retryDue: true})
	return p
}

func TestEveryStageAndStateAgainstTheGate(t *testing.T) {
	states := []api.RolloutState{api.RolloutWaiting, api.RolloutInProgress, api.RolloutErroring, api.RolloutComplete}
	// For each state: does such a node open the gate, would it when paused, and is it
	// then left alone or reset? "-" is a pair that cannot occur.
	for stage, row := range map[Step][4]string{
		Uninstall:     {"no yes left", "no no left", "no yes left", "-"},
		Apply:         {"no yes left", "no no left", "no yes left", "-"},
		Upgrade:       {"no yes left", "no no left", "no yes left", "-"},
		Config:        {"no yes reset", "no no reset", "yes yes reset", "yes yes reset"},
		Interrupt:     {"no yes reset", "no no reset", "yes yes reset", "-"},
		PostInterrupt: {"no yes reset", "no no reset", "yes yes reset", "yes yes reset"},
	} {
		for i, want := range row {
			if want == "-" {
				continue
			}
			p, closed, paused := at(stage, states[i]), gated(), gated()
			paused.Paused = true
			if follow(p, closed) != p || cancels(closed, p) {
				t.Errorf("%s/%s is touched while the gate is closed", stage, states[i])
			}

			untouched, after := p, follow(p, closed.released())
			untouched.Revision = 2
			effect := "neither"
			switch cancelled := cancels(closed.released(), p); {
			case after.Stage == Config && after.Revision == 2 && after.State != api.RolloutComplete && after.State != api.RolloutErroring && cancelled:
				effect = "reset"
			case after == untouched && !cancelled:
				effect = "left"
			}
			word := map[bool]string{true: "yes", false: "no"}
			nodes := []Progress{at(PostInterrupt, api.RolloutComplete), p}
			if got := fmt.Sprint(word[gateOpens(closed, nodes)], " ", word[gateOpens(paused, nodes)], " ", effect); got != want {
				t.Errorf("%s/%s: %s, want %s", stage, states[i], got, want)
			}
		}
	}
}

func TestAConfigUpdateLeavesAnInstallAlone(t *testing.T) {
	p, opened := at(Apply, api.RolloutInProgress), gated().released()
	p.Installed = ""
	next := decideNow(opened, p, stepResult{run: 1})
	if cancels(opened, p) || next.Installed != "1.0.0" || next.Running != Config || next.Revision != 2 {
		t.Errorf("after its apply: %+v", next)
	}
}

func TestANodePastConfigDoesNotFinishOnTheOldConfig(t *testing.T) {
	for _, stage := range []Step{Interrupt, PostInterrupt} {
		p := at(stage, api.RolloutInProgress)
		if next := decideNow(gated().released(), p, stepResult{run: 1}); next.Running != Config || next.Revision != 2 {
			t.Errorf("after %s: %+v", stage, next)
		}
	}
}

func TestAFinishedButUnrecordedConfigIsNotCreditedToTheNewOne(t *testing.T) {
	p := at(Config, api.RolloutInProgress)
	if next := decideNow(gated(), p, stepResult{run: 1}); next.Running != Interrupt {
		t.Errorf("with the gate closed: %+v", next)
	}
	for _, o := range []stepResult{{run: 1}, {run: 1, error: "not done within 10m"}} {
		if next := decideNow(gated().released(), p, o); next.Running != Config || next.Runs != 2 || next.State != api.RolloutInProgress {
			t.Errorf("with the gate open: %+v", next)
		}
	}
}

func TestAnOldFailureOrCompletionDoesNotOpenTheNextGate(t *testing.T) {
	r := gated().released()
	r.Pending = new(fullSpec("1.0.0", "newer"))
	if gateOpens(r, []Progress{at(Config, api.RolloutErroring)}) || gateOpens(r, []Progress{at(Config, api.RolloutComplete)}) {
		t.Error("the gate opened")
	}
}

func TestTheStepsOfEachOccasion(t *testing.T) {
	var r Rollout
	var p Progress
	run := func(want string) {
		t.Helper()
		steps := remainingSteps(p, r)
		if got := strings.Join(steps, " "); got != want {
			t.Errorf("steps %q, want %q", got, want)
		}
		for range len(steps) + 1 {
			p = decideNow(r, p, stepResult{run: p.Runs})
		}
	}
	apply := func(version, kernel, other string, force bool, without ...Step) error {
		spec := fullSpec(version, kernel)
		spec.Files["b.txt"], spec.Steps[Interrupt] = other, Action{Daemons: []string{"d"}, OnFiles: []string{"*.conf"}}
		for _, step := range without {
			delete(spec.Steps, step)
		}
		next, err := r.revised(spec, 1, force)
		if next.Pending != nil {
			next = next.released()
		}
		if err == nil {
			r = next
		}
		return err
	}
	_ = apply("1.9.0", "a", "a", false)
	run("drain apply config interrupt post_interrupt undrain")
	run("")
	_ = apply("1.9.0", "a", "b", false)
	run("config")
	_ = apply("1.9.0", "b", "b", false)
	run("drain config interrupt post_interrupt undrain")
	_ = apply("1.10.0", "b", "b", false)
	run("upgrade config")
	if err := apply("1.9.0", "c", "b", false); err == nil || !strings.Contains(err.Error(), "is lower") {
		t.Errorf("a lower version gives %v", err)
	}
	_ = apply("1.9.0", "c", "b", true, Drain, Config, PostInterrupt)
	run("upgrade interrupt undrain")
	r.Deleting = true
	if run("uninstall"); p != (Progress{}) {
		t.Errorf("left behind: %+v", p)
	}
}

func TestWhoTakesPart(t *testing.T) {
	r := gated()
	for name, c := range map[string]struct {
		decisionInput
		stays, runs bool
	}{
		"not allowed":             {decisionInput{selected: true, hasPlace: true}, false, false},
		"not selected":            {decisionInput{allowed: true, hasPlace: true}, false, false},
		"no place":                {decisionInput{allowed: true, selected: true}, true, false},
		"started, then unmatched": {decisionInput{progress: at(Config, api.RolloutWaiting), allowed: true, hasPlace: true}, true, true},
		"working, then forbidden": {decisionInput{progress: at(Config, api.RolloutInProgress), selected: true, hasPlace: true}, true, false},
		"failed, and backing off": {decisionInput{progress: at(Config, api.RolloutErroring), allowed: true, hasPlace: true}, true, false},
	} {
		c.rollout = r
		if p, needsPlace := decide(c.decisionInput); needsPlace != c.stays || (p != Progress{}) != c.stays || (p.Running != "") != c.runs {
			t.Errorf("%s: %+v, %t", name, p, needsPlace)
		}
	}
}

func TestARebootIsKnownByTheBootID(t *testing.T) {
	r := gated()
	r.Spec.Steps[Interrupt] = Action{Reboot: true}
	s := decisionInput{rollout: r, progress: at(Interrupt, api.RolloutInProgress), bootID: "one", allowed: true, hasPlace: true, retryDue: true}
	var steps []Step
	for _, boot := range []string{"one", "one", "two"} {
		s.bootID = boot
		s.progress, _ = decide(s)
		steps = append(steps, s.progress.Running)
	}
	if !slices.Equal(steps, []Step{Interrupt, Interrupt, PostInterrupt}) {
		t.Errorf("steps %v", steps)
	}
}
