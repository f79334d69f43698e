package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/changed"
)

func TestOversizedResults(t *testing.T) {
	many := facts{}
	for i := range 250_001 {
		many[strconv.Itoa(i)] = ""
	}
	full := strings.Repeat("x", 16<<20)
	for want, result := range map[string]fingerprint.Result{
		"":                      {Facts: facts{"k": full[1:]}},
		"limit of 250000 facts": {Facts: many},
		"limit of 16 MiB":       {Facts: facts{"k": full}},
		"16 MiB; report less":   {Warnings: []string{full, "x"}},
	} {
		if err := newRunResult(result, nil, nil, changed.Facts{}).err; (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestProgramsTakeTurns(t *testing.T) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		var running atomic.Int32
		sources := []Source{slow(after(time.Second, "unqueued", facts{"unqueued": "1"}))}
		for i := range 1000 {
			s := slow(source(fmt.Sprint(i), func(context.Context) (facts, error) {
				defer running.Add(-1)
				if int(running.Add(1)) > maxTurns() {
					return nil, errors.New("too many run at once")
				}
				time.Sleep(time.Second)
				return facts{fmt.Sprint(i): "1"}, nil
			}))
			s.Queued, s.Timeout = true, 2*time.Second
			sources = slices.Insert(sources, i, s)
		}
		round := m.Reload("start", plan(sources...))
		pass(time.Second)
		wantState(t, m, "unqueued", StateOK, "")
		if report, err := round.Wait(t.Context()); err != nil || len(report.Warnings) > 0 || len(report.Changes) != len(sources) {
			t.Errorf("%d changes, %d warnings, error %v", len(report.Changes), len(report.Warnings), err)
		}
	})
}

func TestProgramsThatHangGiveUpTheirTurns(t *testing.T) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		var sources []Source
		for i := range maxTurns() {
			sources = append(sources, after(time.Hour, fmt.Sprint(i), nil))
		}
		sources = append(sources, fixed("last", facts{"k": "1"}))
		for i := range sources {
			sources[i].Slow, sources[i].Queued = true, true
		}
		m.Reload("start", plan(sources...))
		pass(maxTurn)
		wantFacts(t, m, facts{"k": "1"})
	})
}
