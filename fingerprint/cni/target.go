package cni

import (
	"fmt"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
)

// target is all that is needed to run a network's plugins.
type target struct {
	*candidate
	path     []string
	binaries map[string]*binary // by name
}

// hasBinaries holds for a network with no fault, unless cni_path cannot be read.
func (c *candidate) hasBinaries(found binaries) bool {
	return !slices.ContainsFunc(c.needs, func(n need) bool { return found[n.program] == nil })
}

func newTarget(c *candidate, path []string, found binaries) target {
	t := target{c, path, map[string]*binary{}}
	if c.binDir != "" {
		t.path = append([]string{c.binDir}, path...)
	}
	for _, need := range slices.Backward(c.needs) {
		t.binaries[need.name] = found[need.program]
	}
	return t
}

// runnable is the list without the plugins that are no programs.
func (t target) runnable() *libcni.NetworkConfigList {
	list := *t.NetworkConfigList
	list.Plugins = slices.DeleteFunc(slices.Clone(list.Plugins), func(p *libcni.PluginConfig) bool { return t.settings.ignores(p.Network.Type) })
	return &list
}

// inputs changes whenever the config or a binary does.
func (t target) inputs() string {
	var inputs strings.Builder
	inputs.WriteString(t.digest())
	for _, need := range t.needs {
		fmt.Fprint(&inputs, t.binaries[need.name].id)
	}
	for _, part := range t.parts {
		inputs.WriteString(part.digest())
	}
	return inputs.String()
}

func (t target) isUnchanged() bool {
	for _, b := range t.binaries {
		if !unchanged(b.file(), b.id) {
			return false
		}
	}
	return true
}
