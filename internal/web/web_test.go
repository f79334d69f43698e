package web

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/overview"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// sampleNode is in one of ten racks. Of each hundred, number 7 is cordoned, 8 is held back and 9 is silent.
func sampleNode(i int) overview.Node {
	name := fmt.Sprint("n", i)
	n := overview.Node{Liveness: overview.Live, FleetNode: api.FleetNode{Name: name, Facts: map[string]string{
		"unique.hostname": name, "meta.rack": fmt.Sprint("r", i%10), "gpu.count": "8", "gpu.0.health": "healthy", "conditions.failing": "0", "condition.gpus.state": "passing"}}}
	switch i % 100 {
	case 7, 8:
		n.Facts["gpu.0.health"], n.Facts["condition.gpus.state"], n.Facts["condition.gpus.reason"] = "failed", "failing", "gpu.0.health is failed"
		n.Facts["condition.gpus.action"] = map[int]string{7: "applied", 8: "capped"}[i%100]
	case 9:
		n.Liveness = overview.Silent
	}
	if i == 3 {
		n.Facts["gpu.count"], n.Facts["meta.odd"] = "many", "Yes"
	}
	return n.Assess()
}

func sampleFleet(size int) *snapshot {
	s := newSnapshot()
	for i := range size {
		s.add(sampleNode(size - 1 - i))
	}
	s.finish()
	return s
}

func TestTheTableFiltersSortsAndPages(t *testing.T) {
	fleet := sampleFleet(250)
	for _, c := range []struct {
		query       url.Values
		matched     int
		first, note string
	}{
		{url.Values{}, 250, "n8 n108 n208 n7", ""},
		{url.Values{"sort": {"name"}, "page": {"2"}}, 250, "n100 n101", ""},
		{url.Values{"sort": {"-name"}, "page": {"99"}}, 250, "n49 n48", ""},
		{url.Values{"sort": {"-fact:meta.rack"}, "page": {"-1"}}, 250, "n9 n19", ""},
		{url.Values{"sort": {"-fact:meta.odd"}}, 250, "n3 n0", ""},
		{url.Values{"health": {"silent"}}, 3, "n9 n109 n209", ""},
		{url.Values{"cause": {"gpus is failing"}, "q": {"R7"}}, 3, "n7 n107 n207", ""},
		{url.Values{"q": {"yes"}}, 1, "n3", ""},
		{url.Values{"where": {`unique.hostname == "n42"`}}, 1, "n42", ""},
		{url.Values{"where": {`gpu.count > 4`}}, 249, "n8", "on 1 of 250 nodes, which are left out. On n3: "},
		{url.Values{"where": {`meta.absent == "x"`}}, 0, "", "No node has the fact meta.absent."},
		{url.Values{"where": {`gpu.count >`}}, 0, "", ":1:"},
	} {
		view := nodesOf(t.Context(), fleet, c.query)
		var names []string
		for _, r := range view.Rows {
			names = append(names, r.Name)
		}
		note := view.WhereError + view.WhereWarning
		if view.Matched != c.matched || !strings.HasPrefix(strings.Join(names, " "), c.first) || !strings.Contains(note, c.note) || (note == "") != (c.note == "") {
			t.Errorf("%v: %d match, from %v, with the note %q", c.query, view.Matched, first(names, 4), note)
		}
	}
}

func TestAFilterLeavesOutANodeWhoseFactsAreUnknown(t *testing.T) {
	fleet := newSnapshot()
	fleet.add(overview.Node{FleetNode: api.FleetNode{Name: "unread", Error: "its record cannot be read"}}.Assess())
	fleet.add(sampleNode(0))
	fleet.finish()
	if view := nodesOf(t.Context(), fleet, url.Values{"where": {"!exists(meta.odd)"}}); view.Matched != 1 || view.Rows[0].Name != "n0" {
		t.Errorf("these match: %+v", view.Rows)
	}
}

func TestTheOverviewHasEachNodeOnceAndEachCauseOnce(t *testing.T) {
	fleet := sampleFleet(2000)
	for key, groups := range map[string]int{"": 1, "meta.rack": 10, "meta.odd": 2, "unique.hostname": maxGroups + 1} {
		view := overviewOf(t.Context(), fleet, url.Values{"group": {key}})
		var names []string
		for _, group := range view.Groups {
			names = append(names, group.Names...)
		}
		if distinct := len(slices.Compact(slices.Sorted(slices.Values(names)))); len(view.Groups) != groups || len(names) != 2000 || distinct != 2000 {
			t.Errorf("by %q: %d groups, with %d cells for %d nodes", key, len(view.Groups), len(names), distinct)
		}
	}
	view := overviewOf(t.Context(), fleet, nil)
	if got := fmt.Sprintf("%s %v", view.GroupBy, view.Counts); got != "meta.rack map[capped:20 cordoned:20 fit:1940 silent:20]" {
		t.Error(got)
	}
	if len(view.Causes) != 2 || view.Causes[0].Title != "gpus is failing" || !slices.Equal(view.Causes[0].Reasons, []reason{{"gpu.0.health is failed", 40}}) {
		t.Errorf("the causes are %+v", view.Causes)
	}
}

func TestACordonIsACauseOnANodeWithNoFacts(t *testing.T) {
	bare := &node{Node: overview.Node{Cordons: []string{"it is draining"}}.AssessPublished()}
	if causes := groupCauses([]*node{bare}); len(causes) != 2 || causes[0].Reasons[0].Text != "it is draining" {
		t.Errorf("the causes are %+v", causes)
	}
}

func TestANodeThatHasLeftIsNotSilentSinceItsLastWrite(t *testing.T) {
	n := sampleNode(9)
	n.Gone, n.LastSeen = true, time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	if p := recordProblems(n, machineOf(n))[0]; !p.Since.IsZero() || !strings.Contains(p.Cause, "2026-01-02T03:04:05Z") {
		t.Errorf("the problem is %+v", p)
	}
}

func TestACopiedCommandKeepsANameAsOneWord(t *testing.T) {
	for _, name := range []string{"gpu-01", "two words", "$(echo ran); `echo ran`", "it's", "NAME", "*"} {
		out, err := exec.Command("/bin/sh", "-c", withCommand(nil, "", "printf '[%s]' NAME", name)[0].Line).Output()
		if err != nil || string(out) != "["+name+"]" {
			t.Errorf("%q came out as %q: %v", name, out, err)
		}
	}
	for _, name := range []string{"", "-force", "a\nb", "a\x1b[2J", `a\'b`, "a\u202eb"} {
		if commands := withCommand(nil, "", "whorl fleet forget NAME", name); len(commands) > 0 {
			t.Errorf("%q has the command %q", name, commands[0].Line)
		}
	}
}

// scriptedSource has one node, and then does what the test says.
type scriptedSource struct {
	reads        atomic.Int32
	fails, hangs atomic.Bool
}

func (*scriptedSource) Describe() overview.Description { return overview.Description{Kind: "whorl"} }

func (s *scriptedSource) Nodes(ctx context.Context) iter.Seq2[overview.Node, error] {
	return func(yield func(overview.Node, error) bool) {
		s.reads.Add(1)
		switch {
		case !yield(sampleNode(0), nil):
		case s.hangs.Load():
			<-ctx.Done()
			yield(overview.Node{}, ctx.Err())
		case s.fails.Load():
			yield(overview.Node{}, errors.New("cut off"))
		}
	}
}

func TestTheFleetIsReadOnlyOnDemandAndNeverServedOld(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		source := &scriptedSource{}
		r := newReader(source)
		go r.run(t.Context())
		time.Sleep(time.Hour)
		if reads := source.reads.Load(); reads != 1 {
			t.Fatalf("%d reads with no page open", reads)
		}
		fleet := r.latest(t.Context(), time.Time{})
		if len(fleet.nodes) != 1 || time.Since(fleet.read) > 0 {
			t.Fatalf("after an hour it served the read of %s", fleet.read)
		}

		source.fails.Store(true)
		if fleet = r.latest(t.Context(), fleet.read); fleet.err == nil || len(fleet.nodes) > 0 {
			t.Fatalf("half a list was served: %+v", fleet)
		}
		source.fails.Store(false)
		fleet = r.latest(t.Context(), fleet.read)

		source.hangs.Store(true)
		for last := fleet.read; fleet != nil; fleet = r.latest(t.Context(), last) {
			if time.Since(last) > agentPause+grace {
				t.Fatalf("a source that hangs left %+v on the page", fleet)
			}
		}
		time.Sleep(nodeTimeout - grace)
		if fleet = r.latest(t.Context(), time.Time{}); fleet == nil || !strings.Contains(fmt.Sprint(fleet.err), "no answer within 30s") {
			t.Fatalf("a source that hangs gave %+v", fleet)
		}
	})
}
