package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/client"
)

const (
	ruleCount   = 1000
	ruleSamples = 101
	// ruleBudget is what the rules may add to the median, in milliseconds.
	ruleBudget = 1.0
)

func measureRules(b *bench) error {
	s, err := b.newSite(usualNetworks)
	if err != nil {
		return err
	}
	var agents [2]*follower
	for i, count := range []int{0, ruleCount} {
		if agents[i], err = b.startFollower(s, count); err != nil {
			return err
		}
		defer agents[i].close()
	}
	took, err := takeTurns(ruleSamples, agents[0].timeChange, agents[1].timeChange)
	if err != nil {
		return err
	}
	measure, added := fmt.Sprintf("A change that touches one of %d rules", ruleCount), took[1].median()-took[0].median()
	b.table("Measure", "No rules"+timeColumns, "With the rules"+timeColumns, "Added to the median, ms", "Target", "Result")
	b.row(measure, took[0].String(), took[1].String(), fmt.Sprintf("%.2f", added), fmt.Sprintf("under %g", ruleBudget), b.judge(measure, added < ruleBudget))
	return nil
}

// follower is an agent with a check that reads a file, and a reader of its /v1/changes.
// A reply of /v1/node would grow with the rules' facts.
type follower struct {
	agent  *whorl
	file   string
	key    string // the last fact that a change of the file reaches
	serial int
	next   func() (client.Event, error, bool)
	stop   func()
}

// rulesBlock has one rule that reads the check. The others read other facts.
func rulesBlock(count int) string {
	var text strings.Builder
	text.WriteString("rules {\n  touched = check.input.value + 0\n")
	for i := 1; i < count; i++ {
		fmt.Fprintf(&text, "  other%d = cpu.numcores > %[1]d && cni.network.net1.ready\n", i)
	}
	return text.String() + "}\n"
}

func (b *bench) startFollower(s *site, rules int) (*follower, error) {
	name := fmt.Sprint("rules", rules)
	f := &follower{file: filepath.Join(s.dir, "inputs", name, "value"), key: "check.input.value"}
	if err := errors.Join(os.MkdirAll(filepath.Dir(f.file), 0o755), os.WriteFile(f.file, []byte("0"), 0o644)); err != nil {
		return nil, err
	}
	settings := fmt.Sprintf("check \"input\" { read = %q }\n", f.file)
	if rules > 0 {
		settings, f.key = settings+rulesBlock(rules), "rule.touched"
	}
	var err error
	if f.agent, err = b.startWhorl(s, name, settings); err != nil {
		return nil, err
	}
	node, err := f.agent.node()
	if err != nil {
		return nil, err
	}
	if last := fmt.Sprint("rule.other", rules-1); rules > 0 && node.Attributes[last] == "" {
		return nil, fmt.Errorf("%s has no value", last)
	}
	f.next, f.stop = iter.Pull2(f.agent.api.Changes(context.Background(), node.Index, true))
	_, err = f.timeChange() // the first one also opens the stream
	return f, err
}

// timeChange returns the time from a rename of the file until the stream has its new value.
func (f *follower) timeChange() (time.Duration, error) {
	f.serial++
	value, draft := fmt.Sprint(f.serial), filepath.Join(scratch, "draft")
	if err := os.WriteFile(draft, []byte(value), 0o644); err != nil {
		return 0, err
	}
	time.Sleep(changeGap)
	defer time.AfterFunc(waitTimeout, f.agent.kill).Stop() // which ends the stream

	began := time.Now()
	if err := os.Rename(draft, f.file); err != nil {
		return 0, err
	}
	for {
		event, err, _ := f.next()
		if err != nil {
			return 0, f.agent.explain(fmt.Errorf("waiting for %s to be %s: %w", f.key, value, err))
		}
		if slices.ContainsFunc(event.Changes, func(c client.Change) bool { return c.Key == f.key && c.New != nil && *c.New == value }) {
			return time.Since(began), nil
		}
	}
}

func (f *follower) close() {
	f.stop()
	f.agent.close()
}
