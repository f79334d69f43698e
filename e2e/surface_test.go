package e2e

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

var update = flag.Bool("update", false, "add what is new to testdata/surface.txt")

// Users depend on every line of surface.txt, so -update never removes one.
func TestTheSurfaceIsKeptAndDocumented(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	surface := slices.Concat(m.commands(nil), sourceSurface(t), m.factNames())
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
		case "command", "flag", "setting":
			documented = regexp.MustCompile("[`|\\[ ]" + regexp.QuoteMeta(name) + "[`\\\\\\] ]").MatchString(manual)
		case "route":
			prefix, _, _ := strings.Cut(name, "/{")
			documented = strings.Contains(manual, prefix)
		case "fact":
			documented = slices.ContainsFunc(facts, func(pattern *regexp.Regexp) bool { return pattern.MatchString(name) })
		}
		if !documented {
			t.Errorf("not in the manual: %s", line)
		}
	}
}

func TestEveryExampleInTheManualLoads(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start()
	checked := 0
	for _, match := range regexp.MustCompile("(?s)```hcl\n(.*?)```").FindAllStringSubmatch(strings.Join(manualPages(t), "\n"), -1) {
		switch example := m.write("example.hcl", match[1]); {
		case strings.HasPrefix(match[1], "package "):
			m.whorl(0, "rollout", "apply", "-dry-run", example)
		case regexp.MustCompile(`(?m)^(job|constraint|node|group)\b`).MatchString(match[1]): // Nomad's own
			continue
		default:
			if warnings := m.spawn("validate", "-config", example).exits(0).stderr.String(); warnings != "" {
				t.Errorf("%s\n%s", match[1], warnings)
			}
		}
		checked++
	}
	if checked < 5 {
		t.Errorf("only %d examples were found", checked)
	}
}

func manualPages(t *testing.T) []string {
	var pages []string
	for _, pattern := range []string{"../*.md", "../docs/*.md", "../docs/*/*.md"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			pages = append(pages, testenv.Read(t, path))
		}
	}
	return pages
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

// factNames fingerprints a well-equipped machine, made of fixtures and the corpus.
func (m *machine) factNames() []string {
	corpus := func(name string) string { return testenv.Shared(m.t, "corpus", name) }
	m.install("bridge")
	m.write("net.d/a.conflist", conflist("a", "bridge", "absent"))
	m.script("tools/nvidia-smi", `[ "$1" = -q ] && /bin/cat `+corpus("nvidia-smi/gb200.xml"))
	m.configure(`client { network_interface = "lo", node_class = "c", cpu_total_compute = 1000, meta { a = 1 }, host_network "a" { interface = "lo" } }`)
	for name, content := range map[string]string{
		"proc/cpuinfo": testenv.Read(m.t, corpus("cpuinfo/x86-xeon-2-socket")), "etc/os-release": testenv.Read(m.t, corpus("os-release/rhel-9")),
		"proc/meminfo": "MemTotal: 1 kB", "sys/class/dmi/id/sys_vendor": "Amazon EC2", "sys/class/dmi/id/product_name": "p5.48xlarge",
		"sys/devices/system/node/node0/cpulist": "0-31", "sys/fs/cgroup/cgroup.controllers": "cpu",
		"sys/bus/pci/devices/0008:01:00.0/vendor": "0x10de", "sys/bus/pci/devices/0008:01:00.0/class": "0x030200", "sys/bus/pci/devices/0008:01:00.0/device": "0x2941",
		"dev/nvidia-caps-imex-channels/channel0": "",
	} {
		m.write("root/"+name, content)
	}
	m.env = []string{"PATH=" + m.path("tools")}
	var lines []string
	for key := range decoded[client.Node](m.whorl(0, "fingerprint", "-json", "-root", m.path("root"))).Attributes {
		// These depend on the machine that runs the test.
		if !regexp.MustCompile(`network\.link\.([^l]|l[^o]|lo[^.])|landlock|storage|gpu\.[1-9]`).MatchString(key) {
			lines = append(lines, "fact "+key)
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

// sourceSurface reads the routes, the settings and the exported Go names off the source.
func sourceSurface(t *testing.T) []string {
	var lines []string
	for _, dir := range []string{"agent", "api", "client", "fingerprint", "internal/config", "internal/httpapi", "internal/rollout"} {
		paths, _ := filepath.Glob("../" + dir + "/*.go")
		for _, path := range slices.DeleteFunc(paths, func(p string) bool { return strings.HasSuffix(p, "_test.go") }) {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
			testenv.Must(t, err)
			lines = append(lines, routesAndSettings(file)...)
			if !strings.HasPrefix(dir, "internal/") && ast.FileExports(file) {
				lines = append(lines, exported(file)...)
			}
		}
	}
	return lines
}

func routesAndSettings(file *ast.File) (lines []string) {
	add := func(kind string, name ast.Expr) {
		if text, err := strconv.Unquote(types.ExprString(name)); err == nil {
			lines = append(lines, kind+" "+text)
		}
	}
	for node := range ast.Preorder(file) {
		if call, ok := node.(*ast.CallExpr); ok && types.ExprString(call.Fun) == "mux.HandleFunc" {
			add("route", call.Args[0])
		}
		if literal, ok := node.(*ast.CompositeLit); ok && literal.Type != nil && types.ExprString(literal.Type) == "hclfile.Fields" {
			for _, element := range literal.Elts {
				add("setting", element.(*ast.KeyValueExpr).Key)
			}
		}
	}
	return lines
}

func exported(file *ast.File) (lines []string) {
	add := func(owner, name string, kind ast.Expr, tag *ast.BasicLit) {
		line := fmt.Sprint("go ", file.Name, ".", owner, name)
		if kind != nil {
			line += " " + types.ExprString(kind)
		}
		if tag != nil {
			line += " " + tag.Value
		}
		lines = append(lines, line)
	}
	members := func(owner string, list *ast.FieldList) {
		for _, field := range list.List {
			for _, name := range field.Names {
				add(owner+".", name.Name, field.Type, field.Tag)
			}
		}
	}
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if node.Body = nil; node.Recv == nil {
				add("", node.Name.Name, node.Type, nil)
			} else if owner := strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*"); ast.IsExported(owner) {
				add(owner+".", node.Name.Name, node.Type, nil)
			}
		case *ast.ValueSpec:
			for _, name := range node.Names {
				add("", name.Name, node.Type, nil)
			}
		case *ast.TypeSpec:
			add("", node.Name.Name, nil, nil)
			switch kind := node.Type.(type) {
			case *ast.StructType:
				members(node.Name.Name, kind.Fields)
			case *ast.InterfaceType:
				members(node.Name.Name, kind.Methods)
			}
		}
	}
	return lines
}
