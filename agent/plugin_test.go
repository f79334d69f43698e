package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/fingerprint/network"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// counter holds its number of runs, and records what is done to it.
type counter struct {
	Path string `hcl:"path"`

	runs   int
	closed *atomic.Int32
	refuse *atomic.Bool
}

func (c *counter) Fingerprint(context.Context) (fingerprint.Result, error) {
	c.runs++
	content, _ := os.ReadFile(c.Path)
	return fingerprint.Result{Facts: map[string]string{"count.first": fmt.Sprint(c.runs == 1), "count.content": string(content), "cpu.arch": "stray"}}, nil
}

func (c *counter) Watch() fingerprint.Hints { return fingerprint.Hints{Paths: []string{c.Path}} }

func (c *counter) Close() error {
	if c.runs > 0 {
		c.closed.Add(1)
	}
	return nil
}

type reloadableCounter struct{ *counter }

func (c reloadableCounter) Reload(s fingerprint.Settings) error {
	if c.refuse.Load() {
		return errors.New("not now")
	}
	return s.Decode(c.counter)
}

func TestAPluginFollowsItsSettings(t *testing.T) {
	for _, reloadable := range []bool{false, true} {
		t.Run(fmt.Sprint("reloadable ", reloadable), func(t *testing.T) {
			var closed atomic.Int32
			var refuse atomic.Bool
			plugin := fingerprint.Plugin{Name: "mine", Prefixes: []string{"count."}, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
				c := &counter{closed: &closed, refuse: &refuse}
				if reloadable {
					return reloadableCounter{c}, s.Decode(c)
				}
				return c, s.Decode(c)
			}}
			dir := testenv.Tree(t, map[string]string{"a/f": "a", "b/f": "b"})
			configure := func(file, more string) string {
				return testenv.Write(t, dir+"/whorl.hcl", fmt.Sprintf(`state_dir = "%s/s", run_dir = "%[1]s/s", fingerprinter "mine" { config { path = "%[1]s/%s/f" } } %s`, dir, file, more))
			}
			a, err := New(Options{ConfigPaths: []string{configure("a", "")}, Plugins: []fingerprint.Plugin{plugin}, LogOutput: io.Discard})
			testenv.Must(t, err)
			run(t, a)
			reload := func() (*client.Node, string) {
				report, err := a.Reload(t.Context())
				testenv.Must(t, err)
				return a.Store().Node(), report.Error + strings.Join(report.Warnings, "\n")
			}

			configure("b", "")
			node, problems := reload()
			if facts := node.Attributes; facts["count.content"] != "b" || facts["count.first"] != fmt.Sprint(!reloadable) || (closed.Load() == 0) != reloadable {
				t.Errorf("facts %q, closed %d times", facts, closed.Load())
			}
			if !strings.Contains(problems, `["cpu.arch"] are left out`) || catalog.SourceOf(node, "count.content") != "mine" || catalog.SourceOf(node, "os.cgroups.version") != "cgroup" {
				t.Errorf("problems %q, sources %+v", problems, node.Fingerprinters)
			}
			testenv.Write(t, dir+"/b/f", "watched")
			testenv.Eventually(t, "the new path is watched", func() bool { return a.Store().Node().Attributes["count.content"] == "watched" })

			configure("a", "naem = 1")
			if node, problems = reload(); node.Attributes["count.content"] != "watched" || !strings.Contains(problems, "naem") {
				t.Errorf("a refused config gave %q, %s", node.Attributes["count.content"], problems)
			}

			if reloadable {
				refuse.Store(true)
				configure("a", "")
				if _, problems = reload(); !strings.Contains(problems, "mine is stale: cannot take its new settings: not now") {
					t.Error(problems)
				}
				refuse.Store(false)
				if node, _ = reload(); node.Attributes["count.content"] != "a" {
					t.Errorf("facts %q", node.Attributes)
				}
			}

			before := closed.Load()
			configure("a", `client { options { fingerprint.denylist = "mine" } }`)
			reload()
			testenv.Eventually(t, "a disabled source is closed", func() bool { return closed.Load() == before+1 })
		})
	}
}

func TestAPluginMayAddToTheFactsOfABuiltInSource(t *testing.T) {
	dir := testenv.Tree(t, map[string]string{"f": "first"})
	plugin := fingerprint.Plugin{Name: "mine", New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		inner, err := network.Plugin().New(s)
		return fingerprint.WithHints(fingerprint.Func(func(ctx context.Context) (fingerprint.Result, error) {
			result, err := inner.Fingerprint(ctx)
			content, _ := os.ReadFile(dir + "/f")
			return fingerprint.Result{Facts: map[string]string{"mine.content": string(content), "mine.lo": result.Facts["network.link.lo.mtu"]}}, err
		}), fingerprint.Hints{Paths: []string{dir + "/f"}}), err
	}}
	path := testenv.Write(t, dir+"/whorl.hcl", fmt.Sprintf(`state_dir = "%s/s", run_dir = "%[1]s/s"`, dir))
	a, err := New(Options{ConfigPaths: []string{path}, Plugins: []fingerprint.Plugin{plugin}, LogOutput: io.Discard})
	testenv.Must(t, err)
	run(t, a)
	for _, content := range []string{"second", "third"} {
		testenv.Write(t, dir+"/f", content)
		testenv.Eventually(t, "the plugin's own fact follows its file", func() bool { return a.Store().Node().Attributes["mine.content"] == content })
	}
}
