package e2e

import (
	"fmt"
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
	const word = `^[a-z][a-z_.]+$`
	return slices.Concat(
		settingsProbe{m, []string{"validate", "-config"}, literals(t, "internal/config", word)}.walk(nil),
		settingsProbe{m, []string{"rollout", "apply", "-dry-run", "-config", m.path("whorl.d")}, literals(t, "internal/rollout", word)}.walk(nil))
}

// settingsProbe gives each candidate a value that no setting takes. The complaint
// tells a setting from a block, and both from an unknown name.
type settingsProbe struct {
	*machine
	check      []string
	candidates []string
}

const anyLabel = "NAME"

func (p settingsProbe) walk(blocks []string) (lines []string) {
	if len(blocks) > 6 {
		p.t.Fatalf("no setting is this deep, so a complaint was misread: %q", blocks)
	}
	complaints := p.complaints(blocks)
	_, choices, limited := strings.Cut(complaints[""], "use one of: ")
	if limited && blocks[len(blocks)-1] == anyLabel && !strings.Contains(choices, anyLabel) { // the label is refused
		for label := range strings.SplitSeq(choices, ", ") {
			lines = append(lines, p.walk(append(slices.Clone(blocks[:len(blocks)-1]), label))...)
		}
		return lines
	}
	for _, name := range p.candidates {
		complaint, path := complaints[name], append(slices.Clone(blocks), name)
		if complaint == "" || strings.HasPrefix(complaint, "unknown ") || strings.Contains(complaint, "has no effect here") {
			continue
		}
		lines = append(lines, "setting "+strings.Join(path, " "))
		if strings.Contains(complaint, `"`+anyLabel+`" {`) {
			lines = append(lines, p.walk(append(path, anyLabel))...)
		} else if strings.Contains(complaint, "must be a block") {
			lines = append(lines, p.walk(path)...)
		}
	}
	if len(lines) == len(p.candidates) { // the keys are the user's own
		return nil
	}
	return lines
}

// complaints returns the first for each candidate, and under "" for the blocks themselves.
func (p settingsProbe) complaints(blocks []string) map[string]string {
	var text strings.Builder
	for _, block := range blocks {
		fmt.Fprintf(&text, "%q { ", block)
	}
	for _, name := range p.candidates {
		fmt.Fprintf(&text, "\n%q = [[1]]", name)
	}
	path := p.write("probe.hcl", text.String()+"\n"+strings.Repeat("}", len(blocks)))
	output := p.spawn(append(slices.Clone(p.check), path)...).exits(1).stderr.String()

	complaints, byLine := map[string]string{}, append([]string{""}, p.candidates...)
	for _, match := range slices.Backward(regexp.MustCompile(`probe\.hcl:(\d+): (.*)`).FindAllStringSubmatch(output, -1)) {
		line, _ := strconv.Atoi(match[1])
		complaints[byLine[line-1]] = match[2]
	}
	return complaints
}
