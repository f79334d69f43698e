package rollout

import (
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/mod/semver"

	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/rules"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/term"
)

const (
	// maxSpecSize lets a released and a pending spec share one of etcd's 1.5 MiB requests.
	maxSpecSize    = 512 << 10
	maxFiles       = 1000
	maxNameLength  = 63
	maxFileSegment = 255
	maxCanaryCount = 100
	defaultTimeout = 10 * time.Minute

	defaultRequireTimeout = 2 * time.Minute
)

// Parse reads a package file. It refuses the file whole, with every error's line.
func Parse(file string, data []byte) (Spec, error) {
	var report hclfile.Report
	var first hclfile.Value
	spec := Spec{Budget: "1", Selector: map[string]string{}, Files: map[string]string{}, Steps: map[Step]Action{}}

	top := report.Parse(file, data)
	top.Decode(hclfile.Fields{"package": hclfile.Labelled(func(block hclfile.Value) {
		if first.Exists() {
			block.Errorf("a second package block; give each package one block, in a file of its own")
			return
		}
		first = block
		spec.decode(block)
	})})

	switch size := len(encode(spec)); {
	case report.Err() != nil:
	case !first.Exists():
		top.Errorf(`there is no package; write package "NAME" { version = "1.0.0" ... }`)
	case spec.Version == "":
		first.Errorf(`package %q has no version; add version = "1.0.0"`, spec.Name)
	case size > maxSpecSize:
		first.Errorf("package %q takes %d KiB, over the limit of %d KiB; have a step fetch the large files", spec.Name, size>>10, maxSpecSize>>10)
	}
	return spec, report.Err()
}

func (s *Spec) decode(block hclfile.Value) {
	if s.Name = block.Key; !validName(s.Name) {
		block.Errorf("package %q cannot be part of a fact's key; use up to %d letters, digits, _ and - in its name", s.Name, maxNameLength)
	}
	var interruptAt hclfile.Value
	fileAt := map[string]hclfile.Value{}
	fields := hclfile.Fields{
		"version":  hclfile.Parsed(&s.Version, parseVersion),
		"budget":   hclfile.Parsed(&s.Budget, parseBudget),
		"selector": decodeSelector(s.Selector),
		"files": hclfile.Flattened(func(file hclfile.Value) {
			fileAt[file.Key] = file
			s.Files[file.Key], _ = file.Text()
		}),
		string(Interrupt): func(v hclfile.Value) {
			interruptAt = v
			s.decodeInterrupt(v)
		},
	}
	for _, step := range []Step{Apply, Upgrade, Config, PostInterrupt, Uninstall, Drain, Undrain} {
		fields[string(step)] = func(v hclfile.Value) { s.decodeStep(step, v) }
	}
	maps.Copy(fields, s.guardFields())
	block.Decode(fields)

	if len(s.Files) > maxFiles {
		block.Errorf("package %q has more than %d files; have a step fetch them", s.Name, maxFiles)
		return
	}
	for name, at := range fileAt {
		if problem := s.fileNameProblem(name); problem != "" {
			at.Errorf("file name %q %s", name, problem)
		}
	}
	for _, step := range slices.Sorted(maps.Keys(s.Steps)) {
		for _, argv := range [][]string{s.Steps[step].Command, s.Steps[step].Check} {
			if len(argv) > 0 && strings.Contains(argv[0], "/") && fileAt[path.Clean(argv[0])].Exists() {
				block.Errorf(`%s runs %q, but a package's files are not executable; write ["sh", %[2]q]`, step, argv[0])
			}
		}
	}
	if _, interrupts := s.Steps[Interrupt]; !interrupts || !interruptAt.Exists() {
		return
	}
	if s.Steps[Interrupt].OnFiles != nil && s.interruptingFiles() == "" {
		interruptAt.Errorf("on_files matches none of the package's files; correct it, or remove it")
	}
}

func decodeSelector(into map[string]string) hclfile.Decoder {
	return hclfile.Flattened(func(fact hclfile.Value) {
		if catalog.IsControllerFact(fact.Key) {
			fact.Errorf("selector %q would never match, since selectors leave out facts about daemons, IMEX peers, packages and cordons; select by a fact of the machine", fact.Key)
		}
		into[fact.Key], _ = fact.Text()
		if term.HasOperator(fact.Key, into[fact.Key]) {
			fact.Errorf(`selector %q holds an operator, but a selector only tests that facts are equal to values; write "KEY" = "VALUE"`, fact.Key)
		}
	})
}

// guardFields decode the settings that the first release lacks. Any of them gives the spec its Guards.
func (s *Spec) guardFields() hclfile.Fields {
	g := &Guards{RequireTimeout: defaultRequireTimeout}
	fields := hclfile.Fields{
		"require":         g.decodeRequire,
		"require_timeout": hclfile.PositiveDuration(&g.RequireTimeout),
		"soak":            hclfile.Duration(&g.Soak),
		"canary":          g.decodeCanary,
		"on_failure": hclfile.Parsed(&g.Undo, func(text string) (bool, error) {
			choice, err := hclfile.Choose(text, "hold", "undo")
			return choice == "undo", err
		}),
	}
	for name, decode := range fields {
		fields[name] = func(v hclfile.Value) {
			s.Guards = g
			decode(v)
		}
	}
	return fields
}

func (g *Guards) decodeRequire(v hclfile.Value) {
	source, ok := v.Expression()
	if !ok {
		return
	}
	if g.Require != "" {
		v.Errorf("a second require; join the two with &&")
	}
	if _, err := rules.ParseRequirement(v.Key, source); err != nil {
		v.Fail(err)
	}
	g.Require, g.Template = source.Text, source.Template
}

func (g *Guards) decodeCanary(block hclfile.Value) {
	if g.Canary != nil {
		block.Errorf("a second canary block; keep one")
	}
	c := &Canary{Selector: map[string]string{}}
	g.Canary = c
	switch valid := block.Decode(hclfile.Fields{"selector": decodeSelector(c.Selector), "count": hclfile.Int(&c.Count), "manual": hclfile.Bool(&c.Manual)}); {
	case valid && (len(c.Selector) > 0) == (c.Count > 0):
		block.Errorf(`canary needs exactly one of count = 1 and selector = { "meta.ring" = "canary" }`)
	case c.Count > maxCanaryCount:
		block.Errorf("a canary's count cannot be over %d; choose more nodes by a selector", maxCanaryCount)
	}
}

func (s *Spec) decodeStep(step Step, block hclfile.Value) {
	action := Action{Timeout: defaultTimeout}
	fields := hclfile.Fields{"command": hclfile.Command(&action.Command), "check": hclfile.Command(&action.Check), "timeout": hclfile.PositiveDuration(&action.Timeout)}
	if block.Decode(fields) && action.Command == nil {
		block.Errorf(`%s has no command; add command = ["/path/to/program"], or remove the block`, step)
	}
	s.add(step, action, block)
}

func (s *Spec) decodeInterrupt(block hclfile.Value) {
	action := Action{Timeout: defaultTimeout}
	fields := hclfile.Fields{
		"daemons": hclfile.Strings(&action.Daemons), "reboot": hclfile.Bool(&action.Reboot),
		"on_files": hclfile.Strings(&action.OnFiles), "timeout": hclfile.PositiveDuration(&action.Timeout),
	}
	if block.Decode(fields) && action.Reboot == (len(action.Daemons) > 0) {
		block.Errorf(`interrupt needs exactly one of daemons = ["NAME"] and reboot = true`)
	}
	s.add(Interrupt, action, block)
}

func (s *Spec) add(step Step, action Action, block hclfile.Value) {
	if _, twice := s.Steps[step]; twice {
		block.Errorf("a second %s block; keep one, and let it run a script", step)
	}
	s.Steps[step] = action
}

func (s *Spec) fileNameProblem(name string) string {
	if !filepath.IsLocal(name) || path.Clean(name) != name || name == "." || strings.ContainsFunc(name, unicode.IsControl) {
		return `must stay inside the package's directory; write a plain relative path, such as "conf.d/a.conf"`
	}
	for part := name; part != "."; part = path.Dir(part) {
		if _, isFile := s.Files[part]; isFile && part != name {
			return fmt.Sprintf("needs a directory where the file %q is; rename one", part)
		}
		if len(path.Base(part)) > maxFileSegment {
			return fmt.Sprintf("has a part longer than %d bytes; shorten it", maxFileSegment)
		}
	}
	return ""
}

func validName(name string) bool {
	return len(name) <= maxNameLength && setting.MadeOf(name, setting.Alphanumerics+"_-")
}

func parseVersion(text string) (string, error) {
	if text = strings.TrimPrefix(strings.TrimSpace(text), "v"); !semver.IsValid("v" + text) {
		return "", fmt.Errorf(`cannot be %q; write a semantic version, such as "1.2.0"`, text)
	}
	return text, nil
}

func parseBudget(text string) (string, error) {
	text = strings.Join(strings.Fields(text), "")
	number, percent := strings.CutSuffix(text, "%")
	if n, err := strconv.ParseUint(number, 10, 31); err != nil || n == 0 || percent && n > 100 {
		return "", fmt.Errorf(`cannot be %q; write a count of 1 or more, or "1%%" to "100%%" (to stop, use whorl rollout pause)`, text)
	}
	return text, nil
}
