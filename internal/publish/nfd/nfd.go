package nfd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/publish/label"
)

const (
	// nfdHeader is how whorl knows its own file, so it must never change.
	nfdHeader = "# Written by whorl. Edits are overwritten.\n"
	// NFD ignores the whole of a larger file.
	nfdMaxSize = 65_536
)

// nfdTarget is a feature file of Node Feature Discovery.
type nfdTarget struct {
	label.Mapping
	path   string
	expiry expiry
	// foreign is whether held found a file that whorl did not write.
	foreign  bool
	reminder reminder
}

func newNFD(settings block) publish.Target {
	return &nfdTarget{Mapping: label.Mapping{Domain: settings.LabelDomain}, path: settings.Path, expiry: settings.ExpireAfter}
}

func (n *nfdTarget) Prune(want map[string]string) map[string]string {
	return publish.PruneToFit(want, nfdMaxSize-len(nfdHeader)-len(n.expiry.line()), "Node Feature Discovery ignores a file of more than 65,536 bytes; narrow include")
}

func (n *nfdTarget) Held(context.Context) (map[string]string, error) {
	text, err := files.ReadText(n.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	held := map[string]string{}
	first, lines, _ := strings.Cut(strings.TrimSpace(string(text)), "\n")
	if n.foreign = first != "" && strings.TrimSpace(first)+"\n" != nfdHeader; n.foreign {
		return held, nil
	}
	// No label has this name, so a file that is due for renewal differs from what is wanted.
	lines, current := n.expiry.cut(lines)
	if !current && lines != "" {
		held[expiryDirective] = ""
	}
	// An added comment counts as a difference too, since it may be a directive.
	for line := range strings.Lines(lines) {
		name, value, found := strings.Cut(strings.TrimSpace(line), "=")
		if !found {
			value = "true"
		}
		if name != "" {
			held[name] = value
		}
	}
	return held, nil
}

// CountKeys leaves out the directives and comments.
func (*nfdTarget) CountKeys(held map[string]string) (count int) {
	for name := range held {
		if !strings.HasPrefix(name, "#") {
			count++
		}
	}
	return count
}

func (n *nfdTarget) Write(_ context.Context, _, want map[string]string) error {
	if n.foreign {
		return fmt.Errorf("%s: whorl did not write this file; remove it, or set another path", n.path)
	}
	if len(want) == 0 {
		if err := os.Remove(n.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: cannot remove it: %w", n.path, files.Cause(err))
		}
		n.reminder.schedule(n.path)
		return nil
	}
	if err := n.ignored(); err != nil {
		return err
	}
	text := []byte(nfdHeader + n.expiry.line())
	for _, name := range slices.Sorted(maps.Keys(want)) {
		text = append(text, name+"="+want[name]+"\n"...)
	}
	// whorl may well start before NFD has made its directory.
	err := os.MkdirAll(filepath.Dir(n.path), 0o755)
	if err == nil {
		err = files.Replace(n.path, text, 0o644)
	}
	if err != nil {
		return fmt.Errorf("%w; let whorl write in that directory, or set another path", err)
	}
	n.reminder.schedule(n.path)
	return nil
}

// Close lets NFD learn of the last write.
func (n *nfdTarget) Close() { n.reminder.wait() }

// ignored says why NFD would make no labels of the file, since NFD tells only its own log.
func (n *nfdTarget) ignored() error {
	under := func(domain string) bool { return strings.HasSuffix("."+n.Domain, "."+domain) }
	switch {
	case strings.HasPrefix(filepath.Base(n.path), "."):
		return fmt.Errorf("%s: Node Feature Discovery skips a file whose name starts with a dot; set another path", n.path)
	case under("kubernetes.io") && !under("feature.node.kubernetes.io") && !under("profile.node.kubernetes.io"):
		return fmt.Errorf("labels under %s are refused by Node Feature Discovery; set label_domain to feature.node.kubernetes.io, or to one outside kubernetes.io", n.Domain)
	}
	return nil
}
