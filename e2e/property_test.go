package e2e

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// A case can take a second to settle, so the default is a few cases on a fixed
// seed. -rapid.checks and -rapid.seed explore further.
func rapidDefaults(t *testing.T) {
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range map[string]string{"rapid.checks": "20", "rapid.seed": "1"} {
		if !given[name] {
			testenv.Must(t, flag.Set(name, value))
		}
	}
}

func TestRandomFileOperationsEndInTheTruth(t *testing.T) {
	rapidDefaults(t)
	t.Parallel()
	m := watched(t)
	m.configure(`client { cni_config_dir = "$DIR/net.d:$DIR/deep/er", options { "fingerprint.allowlist" = "cni" } }`)
	a := m.start()

	directories := rapid.SampledFrom([]string{"net.d", "deep", "deep/er", "far", "bin", "net.d/x"})
	files := rapid.SampledFrom([]string{"net.d/1.conflist", "net.d/2.conflist", "deep/er/1.conflist", "far/1.conflist", "far/2", "net.d/1.conflist~"})
	plugins := rapid.SampledFrom([]string{"bin/p", "bin/q", "far/p"})
	contents := rapid.SampledFrom([]string{conflist("x", "p"), conflist("x", "q"), conflist("y", "p", "q"), conflist("z", "q"), `{"name": "x", "plu`, ""})

	// An operation that the tree's state rules out just fails, as it would for a user.
	rapid.Check(t, func(rt *rapid.T) {
		pick := func(from *rapid.Generator[string]) string { return m.path(from.Draw(rt, "path")) }
		create := func(path, content string, perm os.FileMode) {
			_ = os.MkdirAll(filepath.Dir(path), 0o755)
			_ = os.WriteFile(path, []byte(content), perm)
		}
		relink := func(from *rapid.Generator[string]) {
			path := pick(from)
			_ = os.RemoveAll(path)
			_ = os.Symlink(pick(from), path)
		}
		write := func() { create(pick(files), contents.Draw(rt, "content"), 0o644) }
		operations := []func(){
			write, write, write,
			func() { create(pick(plugins), "#!/bin/sh\n"+pluginScript, 0o755) },
			func() { create(m.path("net.d/x/more.conf"), `{"type": "q"}`, 0o644) },
			func() { _ = os.Chmod(pick(plugins), rapid.SampledFrom([]os.FileMode{0o644, 0o755}).Draw(rt, "mode")) },
			func() { _ = os.Rename(pick(files), pick(files)) },
			func() { _ = os.Rename(pick(directories), pick(directories)) },
			func() { _ = os.RemoveAll(pick(rapid.OneOf(files, plugins, directories))) },
			func() { relink(files) }, func() { relink(plugins) }, func() { relink(directories) },
		}
		for range rapid.IntRange(1, 12).Draw(rt, "steps") {
			operations[rapid.IntRange(0, len(operations)-1).Draw(rt, "operation")]()
			// Sometimes the agent gets to see the step alone.
			_, _ = a.api.WaitNode(t.Context(), a.node().Index, time.Duration(rapid.IntRange(0, 10).Draw(rt, "pause"))*time.Millisecond)
		}

		truth := decoded[client.Node](m.whorl(0, "fingerprint", "-json"))
		for deadline := time.Now().Add(testenv.WaitTimeout); ; {
			node, err := a.api.WaitNode(t.Context(), a.node().Index, 20*time.Millisecond)
			testenv.Must(t, err)
			if maps.Equal(node.Attributes, truth.Attributes) && fmt.Sprint(node.Fingerprinters) == fmt.Sprint(truth.Fingerprinters) {
				return
			}
			if time.Now().After(deadline) {
				rt.Fatal(cmp.Diff(&truth, node))
			}
		}
	})
}
