package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/builtin"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/publish/kubernetes"
)

// defaultInclude is the facts that schedulers need.
const defaultInclude = `cni.network.*.ready cni.invalid_files cni.ready gpu.* imex.clique imex.fabric_state
	check.*.ok rule.* condition.*.state conditions.failing`

func (l *loader) decodePublisher(block hclfile.Value) {
	kinds := builtin.Publishers()
	kind, known := publish.FindKind(kinds, block.Key)
	if !known {
		var names []string
		for _, kind := range kinds {
			names = append(names, kind.Name)
		}
		block.Errorf("unknown publisher %q; %s", block.Key, hclfile.Suggest(block.Key, names))
		return
	}
	defaults := kind.New()
	_, defaultPath := defaults.Destination()
	p := l.publishers.Open(block, publish.Settings{Name: kind.Name, Include: kind.Include, Block: defaults})
	fields := p.Block.Fields()
	fields["include"] = hclfile.List(&p.Include, parseGlob)
	fields["exclude"] = hclfile.List(&p.Exclude, parseGlob)
	fields["extra_include"] = hclfile.List(&p.Written, parseGlob)
	_, earlier := p.Block.Destination()
	block.Decode(fields)
	// A later file may move the path, but two in one file are meant as two outputs.
	if _, path := p.Block.Destination(); earlier != defaultPath && earlier != path && block.SameFile(l.publishers[p.Name].At) {
		block.Errorf("a second publish %q would replace the first, since each target is published once; keep one of them", p.Name)
	}
}

func (l *loader) finishPublishers() {
	for _, name := range l.publishers.Labels() {
		p, at := l.publishers[name].Value, l.publishers[name].At
		p.Block.Finish(at, &l.config.All)
		kind, _ := publish.FindKind(builtin.Publishers(), name)
		extra := p.Written // so far, those of extra_include
		if !slices.Equal(p.Include, kind.Include) {
			p.Written = slices.Concat(p.Include, extra)
		}
		if p.Include == nil {
			p.Include, p.Omitted = slices.Concat(strings.Fields(defaultInclude), l.userGlobs), []string{"gpu.*.reason"}
			p.Include = slices.DeleteFunc(p.Include, l.isEmbeddedGlob)
		}
		if p.Include = slices.Concat(p.Include, extra); len(p.Include) == 0 {
			p.Include = []string{}
			if namer, ok := p.Block.(publish.Namer); !ok || !namer.NamesFacts() {
				at.Warnf("publish %q includes no facts; add a glob to include, or leave it out for the default", name)
			}
		}
		if kind.Labels {
			p.Outputs = outputGlobs(l.config.OutputSources)
		}
		if len(l.rules.ConditionNames()) > 0 {
			p.Always = kind.Always
		}
		l.config.Publishers = append(l.config.Publishers, p)
	}
	if node := &l.config.Kubernetes; node.NodeName == "" {
		node.NodeName = kubernetes.DefaultNodeName(&l.config.All)
	}
}

// outputGlobs match the facts that have names of their own on a Node.
func outputGlobs(sources []string) (globs []string) {
	for _, source := range sources {
		for _, kind := range []string{nfd.LabelKind, nfd.AnnotationKind, nfd.TaintKind, nfd.ResourceKind} {
			globs = append(globs, source+"."+kind+".*")
		}
	}
	return globs
}

// isEmbeddedGlob keeps the facts of [Options.Fingerprinters] out of the default, whatever their names.
func (l *loader) isEmbeddedGlob(glob string) bool {
	name, _, _ := strings.Cut(glob, ".")
	return l.opts.Fingerprinters[name] != nil && !listed(originalSources, name)
}

func parseGlob(text string) (string, error) {
	if text == "" || strings.Contains(text, ",") {
		return "", fmt.Errorf(`cannot hold %q; write one glob to a string, such as ["cni.*", "gpu.*"]`, text)
	}
	return text, nil
}
