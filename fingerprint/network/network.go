// Package network fingerprints links, addresses and RDMA devices.
//
// Links, addresses and routes come from netlink, and so describe this process's
// network namespace whatever the root is. Speed, driver and RDMA come from
// sysfs under the root. It runs no programs and sends no packets.
package network

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "network", Prefixes: []string{"network.", "rdma."}, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		return fingerprint.WithHints(newFingerprinter(setting.Of(s)), fingerprint.Hints{Network: true, Subsystems: []string{"infiniband"}}), nil
	}}
}

func newFingerprinter(cfg *setting.All) fingerprint.Fingerprinter {
	return fingerprint.Func(func(ctx context.Context) (fingerprint.Result, error) {
		m, err := readMachine(ctx)
		if err != nil {
			return fingerprint.Result{}, err
		}
		tree := files.NewTree(cfg.Root)
		m.addFixtureLinks(tree)

		r := report{fingerprint.Result{Facts: map[string]string{}}}
		primary := r.addPrimary(m, &cfg.Client)
		selected := append(r.addHostNetworks(m, primary, &cfg.Client), primary, m.defaultLink)
		for _, l := range m.links {
			if !l.forContainers() || slices.Contains(selected, l) {
				r.addLink(tree, l)
			}
		}
		if primary != nil && cfg.Client.NetworkSpeed > 0 {
			r.set("network.link."+primary.name+".speed_mbps", strconv.Itoa(cfg.Client.NetworkSpeed))
		}
		r.addRDMA(tree)
		return r.Result, tree.Err()
	})
}

// report gathers the result of one run.
type report struct{ fingerprint.Result }

// set leaves out an empty value, which means "unknown".
func (r *report) set(key, value string) {
	if value != "" {
		r.Facts[key] = value
	}
}

func (r *report) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

func (r *report) addLink(tree *files.Tree, l *link) {
	prefix := "network.link." + l.name + "."
	r.set(prefix+"up", strconv.FormatBool(l.up()))
	if l.mtu > 0 {
		r.set(prefix+"mtu", strconv.Itoa(l.mtu))
	}
	if !l.loopback() {
		r.set(prefix+"speed_mbps", l.speed(tree))
		r.set(prefix+"driver", l.driver(tree))
	}
	if slices.ContainsFunc(l.mac, func(b byte) bool { return b != 0 }) {
		r.set("unique."+prefix+"mac", l.mac.String())
	}
	var addresses []string
	for _, address := range slices.SortedFunc(slices.Values(l.addresses), compareAddresses) {
		addresses = append(addresses, address.String())
	}
	r.set("unique."+prefix+"addresses", strings.Join(addresses, ","))
}

func compareAddresses(a, b netip.Prefix) int { return a.Addr().Compare(b.Addr()) }
