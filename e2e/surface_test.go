package e2e

import (
	"encoding/json"
	"flag"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

var update = flag.Bool("update", false, "add what is new to testdata/surface.txt")

// Users depend on every line of surface.txt, so -update never removes one.
func TestTheSurfaceIsKeptAndDocumented(t *testing.T) {
	t.Parallel()
	surface := slices.Concat(commandsAndFlags(t), settingNames(t), sourceSurface(t), factsAndMetrics(t), chartValues(t))
	surface = slices.Compact(slices.Sorted(slices.Values(surface)))

	const golden = "testdata/surface.txt"
	promised := strings.Split(strings.TrimSpace(testenv.Read(t, golden)), "\n")
	if *update {
		promised = slices.Compact(slices.Sorted(slices.Values(append(promised, surface...))))
		testenv.Write(t, golden, strings.TrimSpace(strings.Join(promised, "\n"))+"\n")
	}
	for _, line := range promised {
		if line != "" && !slices.Contains(surface, line) {
			t.Errorf("dropped: %s", line)
		}
	}

	manual := strings.Join(manualPages(t), "\n")
	facts := documentedFacts(manual)
	for _, line := range surface {
		if !slices.Contains(promised, line) {
			t.Errorf("new, and a promise for good once released; run this test with -update: %s", line)
		}
		words := strings.Fields(line)
		name := words[len(words)-1]
		documented := true
		switch words[0] {
		case "command": // "whorl a b", or "whorl a x\|b"
			parents := strings.Join(words[1:len(words)-1], " ")
			documented = regexp.MustCompile("`" + parents + ` ?(\w+\\\|)*` + name + `\b`).MatchString(manual)
		case "flag":
			documented = regexp.MustCompile("(`|`whorl[^`\n]*[ \\[])" + name + `[^\w-]`).MatchString(manual)
		case "setting":
			section := settingsSection(t, words[1])
			if words[1] == "daemon" && len(words) == 5 && words[3] == "ready" { // the same probe
				section = settingsSection(t, "cni_network")
			}
			documented = regexp.MustCompile("`" + regexp.QuoteMeta(name) + "[` ]").MatchString(section)
		case "metric", "variable":
			documented = strings.Contains(manual, "`"+name)
		case "route":
			prefix, _, _ := strings.Cut(name, "/{")
			documented = strings.Contains(manual, prefix)
		case "fact":
			documented = slices.ContainsFunc(facts, func(pattern *regexp.Regexp) bool { return pattern.MatchString(factName(line)) })
		}
		if !documented {
			t.Errorf("not in the manual: %s", line)
		}
	}

	// The list has only the facts that the fixtures give, so it is checked against the manual's tables.
	rows := regexp.MustCompile("(?m)^\\| `[^|]+").FindAllString(strings.Join(factTables(manual), "\n"), -1)
	for _, pattern := range documentedFacts(strings.Join(rows, "\n")) {
		if !slices.ContainsFunc(surface, func(line string) bool { return pattern.MatchString(factName(line)) }) {
			t.Errorf("in the manual, but no fixture of factsAndMetrics gives it: %s", pattern)
		}
	}
}

// factName takes the dots out of the DRA driver, the one <name> that has any.
func factName(line string) string {
	return strings.Replace(strings.TrimPrefix(line, "fact "), "gpu.example.com", "example", 1)
}

// commandsAndFlags names the hidden ones too, which no help page lists.
func commandsAndFlags(t *testing.T) []string {
	m := newMachine(t)
	m.spawn("-version").exits(0)
	return slices.Concat(m.commands(nil), m.commands([]string{"man"}), m.commands([]string{"nvml-helper"}), []string{"flag whorl -version"})
}

// settingsSection is the part of the reference that must name a block's settings: the
// sections whose headings start with its name, and the page of a source of that name.
func settingsSection(t *testing.T, block string) string {
	heading := "`" + regexp.QuoteMeta(block) + "[` ]"
	if block == "package" {
		heading = "The package file"
	}
	own, _ := os.ReadFile("../docs/reference/sources/" + block + ".md")
	if text := referenceSections(t, heading) + string(own); text != "" {
		return text
	}
	return referenceSections(t, "Top level")
}

// referenceSections joins the sections of all reference pages whose headings start with a pattern.
func referenceSections(t *testing.T, heading string) (text string) {
	wanted := regexp.MustCompile("^" + heading)
	for _, path := range manualPaths(t) {
		if strings.HasPrefix(path, "../docs/reference/") {
			for _, section := range strings.Split(testenv.Read(t, path), "\n## ")[1:] {
				if wanted.MatchString(section) {
					text += section
				}
			}
		}
	}
	return text
}

// commands walks the help pages, each of which must have an example.
func (m *machine) commands(path []string) []string {
	help := m.spawn(append(slices.Clone(path), "-help")...).exits(0).stdout.String()
	name := strings.Join(append([]string{"whorl"}, path...), " ")
	if !strings.Contains(help, "Examples:") {
		m.t.Errorf("%s -help has no example", name)
	}
	lines := []string{"command " + name}
	for _, match := range regexp.MustCompile(`(?m)^   -(-[\w-]+)`).FindAllStringSubmatch(help, -1) {
		if match[1] != "-help" {
			lines = append(lines, "flag "+name+" "+match[1])
		}
	}
	_, list, _ := strings.Cut(help, "COMMANDS:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	for line := range strings.Lines(list) {
		if sub := strings.Fields(line)[0]; sub != "help," && name != "whorl completion" {
			lines = append(lines, m.commands(append(slices.Clone(path), sub))...)
		}
	}
	return lines
}

// documentedFacts turns each `a.<name>.{b,c}` of the manual into a pattern.
func documentedFacts(manual string) []*regexp.Regexp {
	var patterns []*regexp.Regexp
	for _, match := range regexp.MustCompile("`([a-z]+\\.[^` *]+)`").FindAllStringSubmatch(manual, -1) {
		pattern := regexp.MustCompile(`<[^>]+>`).ReplaceAllString(regexp.QuoteMeta(match[1]), `[^.]+`)
		if compiled, err := regexp.Compile("^" + strings.NewReplacer(`\{`, "(", `\}`, ")", ",", "|").Replace(pattern) + "$"); err == nil {
			patterns = append(patterns, compiled)
		}
	}
	return patterns
}

func factTables(manual string) []string {
	return regexp.MustCompile(`(?m)^\| Fact \| (Example|Means|Value).*\n(\|.*\n)+`).FindAllString(manual, -1)
}

type chartSchema struct {
	Properties map[string]chartSchema `json:"properties"`
}

func chartValues(t *testing.T) []string {
	var schema chartSchema
	testenv.Must(t, json.Unmarshal([]byte(testenv.Read(t, "../packaging/helm/whorl/values.schema.json")), &schema))
	return schema.values("chart")
}

func (s chartSchema) values(path string) (lines []string) {
	for name, inner := range s.Properties {
		lines = append(append(lines, path+" "+name), inner.values(path+" "+name)...)
	}
	return lines
}
