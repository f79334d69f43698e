package cni

import (
	"cmp"
	"maps"
	"math"
	"net"
	"path"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/utils"
)

const maxVLAN = 4094

// inspectReference looks for the settings that every release of a reference plugin refuses at ADD.
func (c call) inspectReference() {
	switch c.name {
	case "bandwidth", "firewall", "portmap", "sbr", "tuning", "vrf":
		if c.first {
			c.faultf("is first in its list, and must follow a plugin that makes a link")
		}
	case "ptp", "dummy", "ipvlan":
		if c.conf.IPAM.Type == "" && !c.ipamGiven && (c.first || c.name != "ipvlan") {
			c.faultf(`has no "ipam" section with a "type", and needs one`)
		}
	}
	switch c.name {
	case "bridge":
		c.inspectBridge()
	case "macvlan", "ipvlan", "vlan":
		c.inspectMaster()
	case "host-device":
		c.inspectHostDevice()
	case "bandwidth":
		c.inspectBandwidth()
	case "tuning":
		c.inspectTuning()
	case "vrf":
		var conf struct{ VRFName string }
		if c.decode(&conf) && conf.VRFName == "" {
			c.faultf(`has no "vrfname"`)
		}
	case "ptp", "tap":
		c.decode(&struct {
			MTU    int  `json:"mtu"`
			IPMasq bool `json:"ipMasq"`
		}{})
	}
}

func (c call) inspectBridge() {
	var conf struct {
		Bridge           string `json:"bridge"`
		VLAN             int    `json:"vlan"`
		MTU              int    `json:"mtu"`
		HairpinMode      bool   `json:"hairpinMode"`
		PromiscMode      bool   `json:"promiscMode"`
		IsGateway        bool   `json:"isGateway"`
		IsDefaultGateway bool   `json:"isDefaultGateway"`
		IPMasq           bool   `json:"ipMasq"`
	}
	if !c.decode(&conf) {
		return
	}
	c.requireVLAN("vlan", conf.VLAN)
	if conf.HairpinMode && conf.PromiscMode {
		c.faultf(`has both "hairpinMode" and "promiscMode"; remove one`)
	}
	if conf.MTU != 0 && (conf.MTU < 68 || conf.MTU > math.MaxUint16) {
		c.faultf(`has "mtu" %d, which is not from 68 to 65535`, conf.MTU)
	}
	name := cmp.Or(conf.Bridge, "cni0")
	if err := utils.ValidateInterfaceName(name); err != nil {
		c.faultf(`has "bridge" %.80q: %s`, name, err.Msg)
		return
	}
	// The plugin makes a missing bridge. Only a fault is watched, since every pod changes the links.
	if c.links.isOtherThanBridge(name) {
		c.found.links = true
		c.faultf(`has "bridge" %q, which is a link but not a bridge`, name)
	}
}

// inspectMaster is for the plugins that put a link on top of one of the machine's.
func (c call) inspectMaster() {
	var conf struct {
		Master          string `json:"master"`
		Mode            string `json:"mode"`
		MAC             string `json:"mac"`
		MTU             int    `json:"mtu"`
		VLANID          int    `json:"vlanId"`
		LinkInContainer bool   `json:"linkInContainer"`
	}
	if !c.decode(&conf) {
		return
	}
	switch c.name {
	case "macvlan":
		c.requireOneOf("mode", conf.Mode, "bridge", "private", "vepa", "passthru")
		c.requireMAC("mac", conf.MAC)
		if conf.Mode == "passthru" {
			c.candidate.untestable = movesLink(c.name)
		}
	case "ipvlan":
		c.requireOneOf("mode", conf.Mode, "l2", "l3", "l3s")
	case "vlan":
		c.requireVLAN("vlanId", conf.VLANID)
		c.candidate.untestable = "its master has room for only one link of that VLAN"
		if conf.Master == "" {
			c.faultf(`has no "master"`)
			return
		}
	}
	if conf.LinkInContainer || c.name == "ipvlan" && conf.Master == "" && !c.first {
		if c.first {
			c.candidate.untestable = "its master is a link that the container must already have"
		}
		return
	}

	c.found.links = true
	var err error
	if conf.Master == "" {
		if conf.Master, err = defaultRouteLink(); err == nil && conf.Master == "" {
			c.faultf(`has no "master", and no default route names a link to use instead`)
			return
		}
	}
	var master *link
	if err == nil {
		master, err = c.links.byName(conf.Master)
	}
	switch {
	case err != nil:
		c.doubtf(`has "master" %.80q, which cannot be looked up: %v`, conf.Master, err)
	case master == nil:
		c.faultf(`has "master" %.80q, which is not a link on this machine`, conf.Master)
	case !master.ethernet:
		c.faultf(`has "master" %q, which is not an Ethernet link`, conf.Master)
	case master.port && c.name != "vlan":
		c.faultf(`has "master" %q, which is a port of a bridge or a bond; name that instead`, conf.Master)
	case master.down && c.name == "vlan" && c.conf.IPAM.Type != "":
		c.faultf(`has "master" %q, which is down`, conf.Master)
	case c.name != "ipvlan" && (conf.MTU < 0 || master.mtu > 0 && conf.MTU > master.mtu):
		c.faultf(`has "mtu" %d, and its master %q allows at most %d`, conf.MTU, conf.Master, master.mtu)
	}
}

func movesLink(plugin string) string {
	return "plugin \"" + plugin + "\" would take a link away from the machine"
}

func (c call) inspectHostDevice() {
	c.candidate.untestable = movesLink(c.name)
	var conf struct{ Device, HWAddr, KernelPath, PCIBusID, DeviceID string }
	// With deviceID, the runtime picks the device for each pod.
	if !c.decode(&conf) || c.conf.Capabilities["deviceID"] || conf.DeviceID != "" {
		return
	}
	c.found.links = true
	var key, value string
	var there bool
	var err error
	switch {
	case conf.Device != "":
		var l *link
		l, err = c.links.byName(conf.Device)
		key, value, there = "device", conf.Device, l != nil
	case conf.HWAddr != "":
		key, value = "hwaddr", conf.HWAddr
		if address, parseErr := net.ParseMAC(value); parseErr == nil {
			there, err = c.links.hasAddress(address)
		}
	case conf.KernelPath != "":
		key, value = "kernelpath", conf.KernelPath
		there = strings.HasPrefix(value, "/sys/devices/") && c.links.deviceHasLink(value)
	case conf.PCIBusID != "":
		key, value = "pciBusID", conf.PCIBusID
		device := path.Join("/sys/bus/pci/devices", value)
		c.found.pci = true
		there = c.links.deviceHasLink(device) || c.links.hasUserspaceDriver(device)
	default:
		c.faultf(`has none of "device", "hwaddr", "kernelpath" and "pciBusID"`)
		return
	}
	if err != nil {
		c.doubtf("has %q %.80q, which cannot be looked up: %v", key, value, err)
	} else if !there {
		c.faultf("has %q %.80q, which is not a link on this machine, or is in a container already", key, value)
	}
}

func (c call) inspectBandwidth() {
	var conf struct {
		IngressRate  uint64 `json:"ingressRate"`
		IngressBurst uint64 `json:"ingressBurst"`
		EgressRate   uint64 `json:"egressRate"`
		EgressBurst  uint64 `json:"egressBurst"`
	}
	if !c.decode(&conf) {
		return
	}
	check := func(way string, rate, burst uint64) {
		if (rate == 0) != (burst == 0) {
			c.faultf(`has only one of "%sRate" and "%[1]sBurst"; set both`, way)
		} else if burst/8 >= math.MaxUint32 {
			c.faultf(`has an "%sBurst" of 4 GiB or more`, way)
		}
	}
	check("ingress", conf.IngressRate, conf.IngressBurst)
	check("egress", conf.EgressRate, conf.EgressBurst)
}

func (c call) inspectTuning() {
	var conf struct {
		Sysctl map[string]string `json:"sysctl"`
		MAC    string            `json:"mac"`
		MTU    int               `json:"mtu"`
	}
	if !c.decode(&conf) {
		return
	}
	c.requireMAC("mac", conf.MAC)
	for _, key := range slices.Sorted(maps.Keys(conf.Sysctl)) {
		if !strings.HasPrefix(key, "net.") && !strings.HasPrefix(key, "net/") {
			c.faultf(`has the sysctl %.80q, and may set only those under "net."`, key)
		}
	}
}

// requireOneOf lets a setting be absent, as do the next two.
func (c call) requireOneOf(key, value string, choices ...string) {
	if value != "" && !slices.Contains(choices, value) {
		c.faultf("has %q %.80q, which is none of %s", key, value, strings.Join(choices, ", "))
	}
}

func (c call) requireMAC(key, value string) {
	if _, err := net.ParseMAC(value); value != "" && err != nil {
		c.faultf("has %q %.80q, which is not a MAC address", key, value)
	}
}

func (c call) requireVLAN(key string, id int) {
	if id < 0 || id > maxVLAN {
		c.faultf("has %q %d, which is not from 0 to %d", key, id, maxVLAN)
	}
}
