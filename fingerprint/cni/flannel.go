package cni

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/containernetworking/cni/libcni"
)

// inspectFlannel follows flannel to the plugins that it calls, and to the file in
// which flanneld gives it the node's subnet.
func (c call) inspectFlannel() {
	var conf struct {
		SubnetFile string                     `json:"subnetFile"`
		Delegate   map[string]json.RawMessage `json:"delegate"`
	}
	if !c.decode(&conf) {
		return
	}
	if conf.Delegate == nil {
		conf.Delegate = map[string]json.RawMessage{}
	}
	for _, key := range []string{"name", "ipam"} {
		if conf.Delegate[key] != nil {
			c.faultf(`has %q in "delegate", which flannel sets itself; remove it`, key)
			return
		}
	}
	if conf.Delegate["type"] == nil {
		conf.Delegate["type"] = json.RawMessage(`"bridge"`)
	}
	data, _ := json.Marshal(conf.Delegate) // it was JSON a moment ago
	delegate, err := libcni.NetworkPluginConfFromBytes(data)
	if err != nil {
		c.faultf(`has a "delegate" that %v`, explain(data, err))
		return
	}
	inner := c
	inner.role, inner.ipamGiven, inner.depth = roleDelegate, true, c.depth+1
	inner.inspectChain([]*libcni.PluginConfig{delegate})
	if c.conf.IPAM.Type == "" {
		c.inspectIPAM("host-local")
	}
	if path := cmp.Or(conf.SubnetFile, "/run/flannel/subnet.env"); c.requireFile(path) {
		c.inspectSubnetFile(c.host.join(path))
	}
}

func (c call) inspectSubnetFile(path string) {
	data, err := c.host.read(path)
	if isUnreadable(err) {
		c.doubtf("needs %v", err)
		return
	}
	if err != nil {
		c.faultf("needs %v", err)
		return
	}
	has := func(key string) bool { return strings.Contains("\n"+string(data), "\nFLANNEL_"+key+"=") }
	for _, key := range []string{"NETWORK", "SUBNET", "MTU", "IPMASQ"} {
		if !has(key) && !has("IPV6_"+key) {
			c.faultf("needs FLANNEL_%s in %.200s, which flanneld writes", key, path)
		}
	}
}
