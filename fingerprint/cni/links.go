package cni

import (
	"bytes"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/containernetworking/cni/pkg/utils"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/files"
)

const sysNet = "/sys/class/net"

// link is what plugins care about in a network link.
type link struct {
	mtu      int // 0 if unknown
	ethernet bool
	bridge   bool
	port     bool // of a bridge or a bond, which then takes its packets
	down     bool
}

// links looks up the machine's links. It asks the kernel as plugins do, except where
// -root has a sysfs, which may be that of another network namespace.
type links struct {
	host host
	sys  *files.Tree
	// otherThanBridge keeps a run's answers, since most networks name the same bridge.
	otherThanBridge map[string]bool
}

func newLinks(h host) links { return links{h, files.NewTree(h.join("/")), map[string]bool{}} }

func (l links) inSysfs() bool { return l.host.root != "" && l.sys.Exists(sysNet) }

// isOtherThanBridge is false for a missing link, and for one that could not be read.
func (l links) isOtherThanBridge(name string) bool {
	other, known := l.otherThanBridge[name]
	if !known && l.mayBeOtherThanBridge(name) {
		found, err := l.byName(name)
		other = err == nil && found != nil && !found.bridge
	}
	l.otherThanBridge[name] = other
	return other
}

// mayBeOtherThanBridge is cheaper than byName, and is asked for most networks.
func (l links) mayBeOtherThanBridge(name string) bool {
	if l.sys.Exists(sysNet, name) {
		return !l.sys.Exists(sysNet, name, "bridge")
	}
	return !l.sys.Exists(sysNet) // only the kernel can say
}

// byName also takes an alternative name. It returns nil if there is no such link.
func (l links) byName(name string) (*link, error) {
	if !l.inSysfs() {
		found, err := kernelLink(name)
		if found == nil {
			return nil, err
		}
		return describeLink(found), nil
	}
	if utils.ValidateInterfaceName(name) != nil || !l.sys.Exists(sysNet, name) {
		found, err := kernelLink(name) // sysfs has no alternative names
		if found == nil || !l.sys.Exists(sysNet, found.Attrs().Name) {
			return nil, err
		}
		name = found.Attrs().Name
	}
	mtu, _ := strconv.Atoi(l.sys.Value(sysNet, name, "mtu"))
	flags, flagsErr := strconv.ParseUint(l.sys.Value(sysNet, name, "flags"), 0, 32)
	kind := l.sys.Value(sysNet, name, "type")
	return &link{
		mtu:      mtu,
		ethernet: kind == "" || kind == strconv.Itoa(unix.ARPHRD_ETHER),
		bridge:   l.sys.Exists(sysNet, name, "bridge"),
		port:     l.sys.Exists(sysNet, name, "brport") || l.sys.Exists(sysNet, name, "bonding_slave"),
		down:     flagsErr == nil && flags&unix.IFF_UP == 0,
	}, l.sys.Err()
}

func kernelLink(name string) (netlink.Link, error) {
	const maxAlternativeName = 127
	if len(name) > maxAlternativeName {
		return nil, nil
	}
	found, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return found, nil
}

func describeLink(found netlink.Link) *link {
	attrs := found.Attrs()
	l := &link{mtu: attrs.MTU, ethernet: attrs.EncapType == "ether", bridge: found.Type() == "bridge", down: attrs.Flags&net.FlagUp == 0}
	if attrs.MasterIndex != 0 {
		master, err := netlink.LinkByIndex(attrs.MasterIndex)
		l.port = err == nil && (master.Type() == "bridge" || master.Type() == "bond")
	}
	return l
}

func (l links) hasAddress(address net.HardwareAddr) (bool, error) {
	if l.inSysfs() {
		return slices.ContainsFunc(l.sys.Names(sysNet), func(name string) bool {
			return l.sys.Value(sysNet, name, "address") == address.String()
		}), l.sys.Err()
	}
	all, err := net.Interfaces()
	return slices.ContainsFunc(all, func(i net.Interface) bool { return bytes.Equal(i.HardwareAddr, address) }), err
}

// deviceHasLink takes a device's directory in sysfs. A virtio device is one level further down.
func (l links) deviceHasLink(device string) bool {
	return len(l.sys.Names(device, "net")) > 0 || slices.ContainsFunc(l.sys.Names(device), func(name string) bool {
		virtio, _ := filepath.Match("virtio*", name)
		return virtio && len(l.sys.Names(device, name, "net")) > 0
	})
}

// hasUserspaceDriver is true of a device set up for DPDK, which has no link and needs none.
func (l links) hasUserspaceDriver(device string) bool {
	return slices.Contains([]string{"vfio-pci", "uio_pci_generic", "igb_uio"}, l.sys.LinkName(device, "driver"))
}

// defaultRouteLink returns the link of the first default route, or "".
func defaultRouteLink() (string, error) {
	index := 0
	err := netlink.RouteListFilteredIter(netlink.FAMILY_ALL, &netlink.Route{}, 0, func(route netlink.Route) bool {
		if route.Dst != nil {
			if ones, _ := route.Dst.Mask.Size(); ones > 0 {
				return true
			}
		}
		index = route.LinkIndex
		return false
	})
	if index == 0 {
		return "", err
	}
	found, err := netlink.LinkByIndex(index)
	if err != nil {
		return "", err
	}
	return found.Attrs().Name, nil
}
