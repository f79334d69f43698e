package cni

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/whorl-agent/whorl/fingerprint"
)

// candidate is a network, and what has been found out about it.
type candidate struct {
	network
	key      string // the same in every run
	settings networkSettings
	parent   *candidate // the Multus network that hands pods to this one, if any
	binDir   string     // the parent's

	needs      []need
	delegates  []string     // written inside a Multus config
	parts      []*candidate // what a Multus config hands pods to
	faults     []string     // in its plugins' settings
	doubts     []string     // what whorl could not look at
	untestable string       // why it gets no attach test

	hasChecks bool // STATUS or a probe

	static  *verdict // once it is known, under the binaries of the last run
	verdict verdict  // without that of its parts

	result   *fingerprint.Result // its facts
	reported verdict             // in those
}

// need is a binary that a network calls, and the CNI version it is called with.
type need struct {
	program
	role    role
	version string
}

type role string

const (
	rolePlugin   role = "plugin"
	roleIPAM     role = "IPAM plugin"
	roleDelegate role = "delegate plugin"
)

// inspector follows networks' settings to the programs, links and files that they name.
// It starts no program. Make one for each run.
type inspector struct {
	settings
	files []*configFile
	// sameLinks lets a file keep the last run's inspection.
	sameLinks  bool
	candidates []*candidate
	links      links
	found      watched
}

// call is one plugin of a network, with the config that it is given.
type call struct {
	*inspector
	need
	candidate *candidate
	conf      *types.PluginConf
	data      []byte
	first     bool // no plugin hands it a result
	ipamGiven bool // its caller adds the IPAM section
	depth     int
}

// maxDepth bounds plugins that delegate to plugins.
const maxDepth = 4

// inspectFile keeps an inspection that rests on nothing but the file and the machine's links.
func (in *inspector) inspectFile(f *configFile) *candidate {
	if f.inspected != nil && in.sameLinks {
		in.candidates = append(in.candidates, f.inspected)
		return f.inspected
	}
	lookups := in.found.lookups
	c := in.inspect(f.network, nil, "")
	if f.inspected = nil; in.found.lookups == lookups && len(c.doubts) == 0 {
		f.inspected = c
	}
	return c
}

func (in *inspector) inspect(n network, parent *candidate, binDir string) *candidate {
	c := &candidate{network: n, key: n.file, settings: in.forNetwork(n.Name), parent: parent, binDir: binDir}
	hasStatus, _ := version.GreaterThanOrEqualTo(c.version, "1.1.0")
	if c.hasChecks = hasStatus || c.settings.probe != nil; parent != nil {
		c.key = parent.key + "\x00" + n.file
	}
	in.candidates = append(in.candidates, c)
	call{inspector: in, candidate: c, need: need{program{dir: binDir}, rolePlugin, n.version}}.inspectChain(n.Plugins)
	return c
}

// inspectChain takes from c what the plugins of a chain have in common.
func (c call) inspectChain(plugins []*libcni.PluginConfig) {
	for i, plugin := range plugins {
		c.name, c.conf, c.data, c.first = plugin.Network.Type, plugin.Network, plugin.Bytes, i == 0
		c.inspectPlugin()
	}
}

func (c call) inspectPlugin() {
	if c.candidate.settings.ignores(c.name) {
		return
	}
	if c.depth > maxDepth {
		c.faultf("is more than %d delegates deep", maxDepth)
		return
	}
	c.candidate.needs = append(c.candidate.needs, c.need)
	c.inspectIPAM(c.conf.IPAM.Type)

	switch c.name {
	case "flannel":
		c.inspectFlannel()
	case "multus", "multus-shim":
		c.inspectMultus()
	case "sriov", "ib-sriov":
		c.candidate.untestable = movesLink(c.name)
	default:
		c.inspectReference()
	}
}

// decode reads the plugin's own settings. A value of the wrong type fails its ADD too.
func (c call) decode(into any) bool {
	err := json.Unmarshal(c.data, into)
	if err != nil {
		c.faultf("has a bad setting: %v", explainSetting(err))
	}
	return err == nil
}

func (c call) faultf(format string, args ...any) {
	c.candidate.faults = appendNew(c.candidate.faults, c.describe(fmt.Sprintf(format, args...)))
}

func (c call) doubtf(format string, args ...any) {
	c.candidate.doubts = appendNew(c.candidate.doubts, c.describe(fmt.Sprintf(format, args...)))
}

func (n need) describe(problem string) string {
	return fmt.Sprintf("%s %.80q %s", n.role, n.name, problem)
}

// appendNew keeps one more than a reason shows.
func appendNew(list []string, text string) []string {
	if len(list) > maxReasons || slices.Contains(list, text) {
		return list
	}
	return append(list, text)
}
