// Package kernel fingerprints chosen modules and build options of the kernel.
package kernel

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/glob"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/machine"
)

const (
	modulePrefix = "kernel.module."
	optionPrefix = "kernel.config."
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name:     "kernel",
		Prefixes: []string{modulePrefix, optionPrefix},
		Blocks:   []string{"kernel"},
		Slow:     true,
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			k := new(source)
			return k, k.Reload(s)
		},
	}
}

type source struct {
	root             string
	modules, options []string // globs
	config           *machine.KernelConfig
}

// Reload keeps the options that it has read, if the same ones are chosen.
func (k *source) Reload(s fingerprint.Settings) error {
	// No container runtime or network plugin loads one of these.
	modules := []string{"amdgpu", "ib_uverbs", "kvm", "nvidia", "nvidia_peermem", "vfio_pci"}
	var options []string
	err := s.Decode(hclfile.Fields{"kernel": func(block hclfile.Value) {
		block.Decode(hclfile.Fields{"modules": hclfile.List(&modules, parseModule), "options": hclfile.List(&options, parseOption)})
	}})
	if k.config == nil || !slices.Equal(k.options, options) {
		k.config = &machine.KernelConfig{Keep: func(name string) bool { return glob.Any(options, name) }}
	}
	k.root, k.modules, k.options = s.Root(), modules, options
	return err
}

func isGlob(name string) bool { return strings.Contains(name, "*") }

func isName(text string) bool { return machine.IsIdentifier(strings.ReplaceAll(text, "*", "_")) }

// moduleName is as the kernel spells it. modprobe takes - and _ alike.
func moduleName(text string) string { return strings.ReplaceAll(text, "-", "_") }

func parseModule(text string) (string, error) {
	if !isName(moduleName(text)) {
		return "", fmt.Errorf(`%q is not a module's name; write it as lsmod does, or a glob such as "nvidia*"`, text)
	}
	return moduleName(text), nil
}

func parseOption(text string) (string, error) {
	name := strings.TrimPrefix(text, "CONFIG_")
	if !isName(name) {
		return "", fmt.Errorf(`%q is not a kernel option's name; write one such as "PREEMPT_RT", with no value`, text)
	}
	return name, nil
}

// Watch has nothing for the options, which change only with a boot.
func (k *source) Watch() fingerprint.Hints { return fingerprint.Hints{Subsystems: []string{"module"}} }

// Fingerprint reads only what has been chosen.
func (k *source) Fingerprint(context.Context) (fingerprint.Result, error) {
	tree, r := files.NewTree(k.root), collect.NewReport()
	release := machine.KernelRelease(tree)
	if len(k.modules) > 0 {
		k.reportModules(tree, r, release)
	}
	if len(k.options) > 0 {
		k.reportOptions(tree, r, release)
	}
	if err := tree.Transient(); err != nil {
		return fingerprint.Result{}, err
	}
	return r.Finish(tree)
}

func (k *source) reportModules(tree *files.Tree, r *collect.Report, release string) {
	before := tree.Failures()
	loaded, hasLoaded := machine.LoadedModules(tree)
	builtin, hasBuiltin := machine.BuiltinModules(tree, release)
	for _, name := range slices.Concat(loaded, builtin) {
		if name = moduleName(name); glob.Any(k.modules, name) {
			r.Set(modulePrefix+name+".loaded", "true")
		}
	}
	if !hasLoaded && !hasBuiltin || tree.Failures() > before {
		r.CannotTell(modulePrefix)
		return
	}
	for _, name := range k.modules {
		if key := modulePrefix + name + ".loaded"; !isGlob(name) && r.Facts[key] == "" {
			// A container may lack the list of built-in modules. Those with parameters are in
			// sysfs too, where only a loadable one has a state.
			isBuiltin := !hasBuiltin && tree.Exists("sys/module", name, "parameters") && !tree.Exists("sys/module", name, "initstate")
			r.Set(key, strconv.FormatBool(isBuiltin))
		}
	}
}

func (k *source) reportOptions(tree *files.Tree, r *collect.Report, release string) {
	options := k.config.Options(tree, machine.KernelConfigFiles(release))
	if options == nil {
		r.Warn("%s: is missing, and so is the kernel's config in /proc and /usr; mount /boot, or remove options", tree.Path("boot/config-"+release))
		r.CannotTell(optionPrefix)
		return
	}
	for _, name := range k.options {
		if _, isSet := options[name]; !isSet && !isGlob(name) {
			r.Set(optionPrefix+name, "n")
		}
	}
	for name, value := range options {
		r.Set(optionPrefix+name, value)
	}
}
