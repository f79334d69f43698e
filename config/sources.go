package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/setting"
)

// These names have been whorl's since the first release. The lists never grow: a source
// that is added later gives way to a user's of the same name.
const (
	originalSources = "cgroup cni cpu dra gpu host imex memory meta network pci platform storage"
	// The controllers' sources, and the first parts of keys that are no source's name.
	controllerSources = "daemon imex_peers package"
	originalPrefixes  = "kernel node numa os plugins rdma unique"
)

func listed(list, name string) bool {
	for word := range strings.FieldsSeq(list) {
		if word == name {
			return true
		}
	}
	return false
}

func checkSourceName(name string) error {
	switch {
	case !setting.MadeOf(name, setting.Alphanumerics+"_-"):
		return fmt.Errorf("fingerprinter %q cannot start a fact's key; use only letters, digits, _ and - in its name", name)
	case listed(originalSources+" "+controllerSources+" "+originalPrefixes, strings.ToLower(name)):
		return fmt.Errorf("fingerprinter %q has a name that whorl's own facts use; choose another, such as %q", name, "site_"+name)
	}
	return nil
}

// checkPlugin finds the mistakes of a plugin's author.
func checkPlugin(plugin fingerprint.Plugin) error {
	switch {
	case plugin.New == nil:
		return fmt.Errorf("the plugin %q has no constructor; set its New", plugin.Name)
	case slices.ContainsFunc(plugin.Prefixes, func(p string) bool { return p == "" || strings.HasPrefix(p, "unique.") }):
		return fmt.Errorf(`the plugin %q has a prefix that is empty or starts with "unique."; write one such as %q`, plugin.Name, plugin.Name+".")
	}
	return checkSourceName(plugin.Name)
}

// sourceBlocks returns the decoders of the top-level blocks that plugins declare. Each
// block is kept until every file is read. A user's plugin wins a block's name.
func (l *loader) sourceBlocks() hclfile.Fields {
	fields := hclfile.Fields{}
	for _, plugin := range slices.Concat(l.builtIn, l.opts.Plugins) {
		for _, name := range plugin.Blocks {
			fields[name] = func(v hclfile.Value) { l.blocks[name] = append(l.blocks[name], v.InBlock()) }
		}
	}
	return fields
}

// finishSources orders the sources: whorl's original ones, the user's, and whorl's later
// ones. So no release takes a key from a source that had it.
func (l *loader) finishSources() {
	users := l.programPlugins()
	for _, plugin := range l.opts.Plugins {
		if err := checkPlugin(plugin); err != nil {
			l.report.Fail(err)
			continue
		}
		if len(plugin.Prefixes) == 0 {
			plugin.Prefixes = []string{plugin.Name + "."}
		}
		users = append(users, plugin)
	}
	for _, plugin := range users {
		for _, prefix := range plugin.Prefixes {
			l.userGlobs = append(l.userGlobs, prefix+"*")
		}
	}
	// These declare no prefixes, and may report any key.
	for _, name := range slices.Sorted(maps.Keys(l.opts.Fingerprinters)) {
		f := l.opts.Fingerprinters[name]
		users = append(users, fingerprint.Plugin{Name: name, New: func(fingerprint.Settings) (fingerprint.Fingerprinter, error) { return f, nil }})
	}

	var original, later []fingerprint.Plugin
	for _, plugin := range l.builtIn {
		if len(plugin.Prefixes) == 0 {
			plugin.Prefixes = []string{plugin.Name + "."}
		}
		switch {
		case listed(originalSources, plugin.Name):
			original = append(original, plugin)
		case hasPlugin(users, plugin.Name):
			l.refuseBlocksOf(plugin, users)
		default:
			later = append(later, plugin)
		}
	}
	all := slices.Concat(original, users, later)
	for i, plugin := range all {
		switch {
		case !hasPlugin(all[:i], plugin.Name) && !listed(controllerSources, plugin.Name):
			l.addSource(plugin, i >= len(original) && i < len(original)+len(users))
		case l.fingerprinters[plugin.Name] == nil:
			l.report.Fail(fmt.Errorf("two fingerprinters are named %q; rename one", plugin.Name))
		case checkSourceName(plugin.Name) == nil: // any other has had its error
			l.fingerprinters[plugin.Name].At.Errorf("two fingerprinters are named %q; rename this one, or remove its command to configure the Go plugin", plugin.Name)
		}
	}
	for _, name := range l.fingerprinters.Labels() {
		if !hasPlugin(users, name) && checkSourceName(name) == nil {
			l.fingerprinters[name].At.Errorf("fingerprinter %q has no command, and %s", name, l.explainNoPlugin(name))
		}
	}
}

// explainNoPlugin gives the cause and the remedy for a block that configures no plugin of the user's.
func (l *loader) explainNoPlugin(name string) string {
	const addCommand = `add command = ["/path/to/program"]`
	if hasPlugin(l.builtIn, name) {
		return "whorl's own source of that name takes no such block; remove it, or " + addCommand
	}
	var names []string
	for _, plugin := range l.opts.Plugins {
		names = append(names, plugin.Name)
	}
	if near, ok := hclfile.NearMiss(name, names); ok {
		return fmt.Sprintf("this build has no Go plugin of that name; did you mean %q?", near)
	}
	return "this build has no Go plugin of that name; " + addCommand
}

func hasPlugin(plugins []fingerprint.Plugin, name string) bool {
	return slices.ContainsFunc(plugins, func(p fingerprint.Plugin) bool { return p.Name == name })
}

// refuseBlocksOf is for a built-in source whose name a user's has taken.
func (l *loader) refuseBlocksOf(builtIn fingerprint.Plugin, users []fingerprint.Plugin) {
	for _, name := range builtIn.Blocks {
		theirs := slices.ContainsFunc(users, func(p fingerprint.Plugin) bool { return slices.Contains(p.Blocks, name) })
		if blocks := l.blocks[name]; len(blocks) > 0 && !theirs {
			blocks[0].Errorf("%s needs whorl's own source %q, but a fingerprinter of yours has that name; rename yours", name, builtIn.Name)
		}
	}
}

// addSource has the plugin check its settings, even if the source is then disabled.
func (l *loader) addSource(plugin fingerprint.Plugin, users bool) {
	source := &setting.Source{Plugin: plugin, All: &l.config.All}
	for _, name := range plugin.Blocks {
		if users || !slices.ContainsFunc(l.opts.Plugins, func(p fingerprint.Plugin) bool { return slices.Contains(p.Blocks, name) }) {
			source.Blocks = append(source.Blocks, l.blocks[name]...)
		}
	}
	if !users && len(source.Blocks) > 0 && (plugin.Name == nfd.Source || plugin.Name == nfd.GFDSource) {
		l.config.OutputSources = append(l.config.OutputSources, plugin.Name)
	}
	var at hclfile.Value
	if draft := l.fingerprinters[plugin.Name]; draft != nil && users {
		f := draft.Value
		at, source.Timeout, source.Interval, source.Watch = draft.At, f.timeout, f.interval, f.watch
		source.Program, source.Blocks = f.command != nil, append(source.Blocks, f.config...)
	}
	if len(source.Blocks) > 0 {
		at = source.Blocks[0]
	}

	var err error
	source.Fingerprinter, err = construct(source)
	if err == nil && len(source.Blocks) > 0 && !source.Decoded {
		err = errors.New("it takes no settings; remove this block")
	}
	switch {
	case err == nil, errors.Is(err, setting.ErrReported):
	case at.Exists():
		at.Errorf("fingerprinter %q: %v", plugin.Name, err)
	default:
		l.report.Fail(fmt.Errorf("fingerprinter %q: %w; its settings go in fingerprinter %[1]q { config { ... } }", plugin.Name, err))
	}
	if group, isGroup := source.Fingerprinter.(setting.Group); isGroup {
		l.addMembers(group, at)
	} else {
		l.config.Sources = append(l.config.Sources, source)
	}
}

func (l *loader) addMembers(group setting.Group, at hclfile.Value) {
	for _, plugin := range group.Members {
		if _, taken := l.opts.Fingerprinters[plugin.Name]; taken {
			at.Errorf("two fingerprinters are named %q; rename one", plugin.Name)
		}
		source := &setting.Source{Plugin: plugin, All: &l.config.All, Member: true}
		var err error
		if source.Fingerprinter, err = construct(source); err != nil {
			at.Errorf("%s: %v", plugin.Name, err)
		}
		l.config.Sources = append(l.config.Sources, source)
	}
}

// construct keeps a plugin's panic from ending a running agent at a reload.
func construct(source *setting.Source) (f fingerprint.Fingerprinter, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return source.Plugin.New(source)
}
