package worker

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/machine"
)

func readKernel(r *reading) {
	release := machine.KernelRelease(r.tree)
	if release != "" {
		r.setAttributes("kernel.version", kernelVersion(release))
	}
	candidates := machine.KernelConfigFiles(release)
	if file := r.config.kconfigFile; file != "" {
		candidates = slices.Insert(candidates, 0, file)
	}
	r.setAttributes("kernel.config", r.config.cache.kernelConfig.Options(r.tree, candidates))

	loaded, found := machine.LoadedModules(r.tree)
	if found {
		r.setFlags("kernel.loadedmodule", loaded)
	}
	if builtin, found := machine.BuiltinModules(r.tree, release); found {
		r.setFlags("kernel.enabledmodule", loaded, builtin)
	}
	if r.tree.Exists("sys/fs") {
		r.setAttributes("kernel.selinux", enabled(r.tree.Value("sys/fs/selinux/enforce") == "1"))
	}
	r.setAttributes("kernel.kvm", enabled(r.tree.Exists("sys/devices/virtual/misc/kvm")))
}

func enabled(is bool) map[string]string { return map[string]string{"enabled": strconv.FormatBool(is)} }

// kernelVersion has numbers only for a release such as 6.8 or 6.8.0-52-generic.
func kernelVersion(release string) map[string]string {
	full := strings.Trim(regexp.MustCompile(`[^\w.-]`).ReplaceAllString(release, "_"), "-_.")
	version := map[string]string{"full": full}
	dotted, _, _ := strings.Cut(full, "-")
	numbers := strings.Split(dotted, ".")
	if len(numbers) <= 3 && !slices.ContainsFunc(numbers, func(n string) bool { return !isNumber(n) }) {
		numbers = append(numbers, "", "")
		version["major"], version["minor"], version["revision"] = numbers[0], numbers[1], numbers[2]
	}
	return version
}

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

func kernelLabels(r *reading) map[string]string {
	labels := map[string]string{}
	copyAs(labels, "version.", r.attributes("kernel.version"))
	for _, option := range r.config.configOpts {
		value, isSet := r.attributes("kernel.config")[option]
		if value == "y" || value == "m" {
			value = "true"
		}
		if isSet {
			labels["config."+option] = value
		}
	}
	setIf(labels, "selinux.enabled", r.attributes("kernel.selinux")["enabled"] == "true")
	return labels
}
