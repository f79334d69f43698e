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
	p := Progress{Version: "1.0.0", Revision: 1, Stage: stage, State: state, Started: true, Installed: "1.0.0", Digest: gated().Spec.digest()}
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

func gateOpens(r Rollout, nodes []Progress) bool {
	return slices.ContainsFunc(nodes, func(p Progress) bool { opens, _ := atGate(r, p); return opens }) ||
		!slices.ContainsFunc(nodes, func(p Progress) bool { _, blocks := atGate(r, p); return blocks })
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
			if follow(p, closed) != p || cancels(closed, closed.Spec, p) {
				t.Errorf("%s/%s is touched while the gate is closed", stage, states[i])
			}

			untouched, after := p, follow(p, closed.released())
			untouched.Revision, untouched.Digest = 2, closed.Pending.digest()
			effect := "neither"
			switch cancelled := cancels(closed.released(), closed.Spec, p); {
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
	if cancels(opened, gated().Spec, p) || next.Installed != "1.0.0" || next.Running != Config || next.Revision != 2 {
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

func TestTheStageIsAlwaysAStepOfThePackage(t *testing.T) {
	for _, steps := range [][]Step{{Apply}, {Config}, {Apply, Interrupt}, {Upgrade, PostInterrupt, Interrupt}, {Drain}} {
		r, p := Rollout{}, Progress{}
		for _, version := range []string{"1.0.0", "2.0.0"} {
			r, _ = r.revised(specWith(version, "a", steps...), 1, false)
			for p = follow(p, r); ; p = decideNow(r, p, stepResult{run: p.Runs}) {
				if stage := p.shownStage(r.Spec); !slices.Contains(steps, Step(stage)) && (stage != "none" || steps[0] != Drain) {
					t.Errorf("with %v, the stage of %+v is %s", steps, p, stage)
				}
				if p.State == api.RolloutComplete {
					break
				}
			}
		}
	}
}

func TestTheTruerRecord(t *testing.T) {
	record := func(machine string, serial, runs int) Progress {
		return Progress{Started: true, Machine: machine, Serial: serial, Runs: runs}
	}
	drained := record("other", 9, 9)
	drained.UndrainDue = true
	for name, c := range map[string]struct {
		stored, own, want  Progress
		vouched, disagreed bool
	}{
		"a crash between the two writes":  {stored: record("m", 3, 1), own: record("m", 2, 1), want: record("m", 3, 1)},
		"a restored etcd":                 {stored: record("m", 2, 1), own: record("m", 5, 3), want: record("m", 5, 3), disagreed: true},
		"an uninstall that etcd has lost": {stored: record("m", 2, 1), own: Progress{Serial: 7}, disagreed: true},
		"a wiped etcd":                    {own: record("m", 5, 3), want: record("m", 5, 3), disagreed: true},
		"a new disk":                      {stored: record("other", 9, 9), disagreed: true},
		"a new disk, while drained":       {stored: drained, want: Progress{Started: true, Working: true, UndrainDue: true}, disagreed: true},
		"an upgraded whorl":               {stored: record("", 0, 4), vouched: true, want: record("", 0, 4)},
		"a new disk and a newer whorl":    {stored: record("", 0, 4), disagreed: true},
		"an older whorl in between":       {stored: record("", 0, 6), own: record("m", 5, 3), want: record("", 0, 6)},
	} {
		if got, disagreed := truer(c.stored, c.own, "m", c.vouched); got != c.want || disagreed != c.disagreed {
			t.Errorf("%s: %#v, %t", name, got, disagreed)
		}
	}
}
