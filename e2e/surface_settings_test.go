package e2e

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// settingNames finds each setting and its block by trying them on the binary.
func settingNames(t *testing.T) []string {
	m := newMachine(t)
	m.start()
	packages := productPackages(t)
	words := slices.Concat(literals(packages, `^([a-z][a-z0-9_.]+)$`), literals(packages, `\bhcl:"([a-z0-9_.]+)`))
	words = slices.Compact(slices.Sorted(slices.Values(words)))
	return slices.Concat(
		settingsProbe{m, []string{"validate", "-config"}, words}.walk(nil),
		settingsProbe{m, []string{"rollout", "apply", "-dry-run", "-config", m.path("whorl.d")}, words}.walk(nil))
}

// settingsProbe gives each candidate a value that no setting takes, not even as an
// expression. The complaint tells a setting from a block, and both from an unknown name.
type settingsProbe struct {
	*machine
	check      []string
	candidates []string
}

const (
	anyLabel       = "NAME"
	undeclaredName = "no_block_has_this"
)

func (p settingsProbe) walk(blocks []string) (lines []string) {
	if len(blocks) > 6 {
		p.t.Fatalf("no setting is this deep, so a complaint was misread: %q", blocks)
	}
	complaints := map[string]string{}
	for names := range slices.Chunk(append([]string{undeclaredName}, p.candidates...), 900) { // whorl reports 1000 errors at most
		maps.Copy(complaints, p.complaints(blocks, names))
	}
	_, choices, limited := strings.Cut(complaints[""], "use one of: ")
	if limited && blocks[len(blocks)-1] == anyLabel && !strings.Contains(choices, anyLabel) { // the label is refused
		for label := range strings.SplitSeq(choices, ", ") {
			lines = append(lines, p.walk(append(slices.Clone(blocks[:len(blocks)-1]), label))...)
		}
		return lines
	}
	if isDeclared(complaints[undeclaredName]) { // the keys are the user's own
		return nil
	}
	for _, name := range p.candidates {
		complaint, path := complaints[name], append(slices.Clone(blocks), name)
		if !isDeclared(complaint) {
			continue
		}
		lines = append(lines, "setting "+strings.Join(path, " "))
		if strings.Contains(complaint, `"`+anyLabel+`" {`) {
			lines = append(lines, p.walk(append(path, anyLabel))...)
		} else if strings.Contains(complaint, "must be a block") {
			lines = append(lines, p.walk(path)...)
		}
	}
	return lines
}

func isDeclared(complaint string) bool {
	return complaint != "" && !strings.HasPrefix(complaint, "unknown ") && !strings.Contains(complaint, "has no effect here")
}

// complaints returns the first for each name, and under "" for the blocks themselves.
func (p settingsProbe) complaints(blocks, names []string) map[string]string {
	var text strings.Builder
	for _, block := range blocks {
		fmt.Fprintf(&text, "%q { ", block)
	}
	for _, name := range names {
		fmt.Fprintf(&text, "\n%q = [[\"${no_function()}\"]]", name)
	}
	path := p.write("probe.hcl", text.String()+"\n"+strings.Repeat("}", len(blocks)))
	check := p.spawn(append(slices.Clone(p.check), path)...)
	// A few names that are all unknown get only warnings.
	if <-check.exited; !check.cmd.ProcessState.Success() {
		check.exits(1)
	}
	output := check.stderr.String()
	if strings.Contains(output, "to see the rest") {
		p.t.Fatalf("some complaints about %q were left out; try fewer names at once", blocks)
	}

	complaints, byLine := map[string]string{}, append([]string{""}, names...)
	for _, match := range slices.Backward(regexp.MustCompile(`probe\.hcl:(\d+)(?::\d+)?: (.*)`).FindAllStringSubmatch(output, -1)) {
		line, _ := strconv.Atoi(match[1])
		complaints[byLine[line-1]] = match[2]
	}
	return complaints
}
