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
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/glob"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/setting"
)

// settings are those of the block network { ... }.
type settings struct {
	preferCIDRs []netip.Prefix // in order of preference
	ignoreLinks []string       // globs
}

// Plugin declares the source and its block.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name:     "network",
		Prefixes: []string{"network.", "rdma."},
		Blocks:   []string{"network"},
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			var own settings
			err := s.Decode(hclfile.Fields{"network": func(block hclfile.Value) {
				block.Decode(hclfile.Fields{
					"prefer_cidr":  setting.Separated(&own.preferCIDRs, ",", setting.ParseCIDR),
					"ignore_links": hclfile.List(&own.ignoreLinks, parseLinkGlob),
				})
			}})
			hints := fingerprint.Hints{Network: true, Subsystems: []string{"infiniband"}}
			return fingerprint.WithHints(newFingerprinter(setting.Of(s), own), hints), err
		},
	}
}

// parseLinkGlob refuses what no link's name can match, such as a list in one string.
func parseLinkGlob(text string) (string, error) {
	if text == "" || strings.ContainsAny(text, " \t\n/:,?[") {
		return "", fmt.Errorf(`cannot hold %q; write a link's name, with * for any characters, such as "tap*"`, text)
	}
	return text, nil
}

func newFingerprinter(cfg *setting.All, own settings) fingerprint.Fingerprinter {
	wantIPv6 := cfg.Client.PreferredAddressFamily == "ipv6" ||
		slices.ContainsFunc(own.preferCIDRs, func(cidr netip.Prefix) bool { return cidr.Addr().Is6() })
	return fingerprint.Func(func(ctx context.Context) (fingerprint.Result, error) {
		m, err := readMachine(ctx, wantIPv6)
		if err != nil {
			return fingerprint.Result{}, err
		}
		tree := files.NewTree(cfg.Root)
		m.addFixtureLinks(tree)
		for _, l := range m.links {
			l.ignored = glob.Any(own.ignoreLinks, l.name)
		}

		r := report{collect.NewReport()}
		primary := r.addPrimary(m, &cfg.Client, own.preferCIDRs)
		selected := append(r.addHostNetworks(m, primary, &cfg.Client), primary, m.defaultLink)
		for _, l := range m.links {
			if !l.hidden() || slices.Contains(selected, l) {
				r.addLink(tree, l)
			}
		}
		if primary != nil && cfg.Client.NetworkSpeed > 0 {
			r.Set("network.link."+primary.name+".speed_mbps", strconv.Itoa(cfg.Client.NetworkSpeed))
		}
		r.addRDMA(tree)
		return r.Finish(tree)
	})
}

// report gathers the result of one run.
type report struct{ *collect.Report }

func (r *report) addLink(tree *files.Tree, l *link) {
	prefix := "network.link." + l.name + "."
	r.Set(prefix+"up", strconv.FormatBool(l.up()))
	if l.mtu > 0 {
		r.Set(prefix+"mtu", strconv.Itoa(l.mtu))
	}
	if !l.loopback() {
		r.Reading(tree, func() {
			r.Set(prefix+"speed_mbps", l.speed(tree))
			r.Set(prefix+"driver", l.driver(tree))
		}, prefix+"speed_mbps", prefix+"driver")
	}
	if slices.ContainsFunc(l.mac, func(b byte) bool { return b != 0 }) {
		r.Set("unique."+prefix+"mac", l.mac.String())
	}
	var addresses []string
	for _, address := range slices.SortedFunc(slices.Values(l.addresses), compareAddresses) {
		addresses = append(addresses, address.String())
	}
	r.Set("unique."+prefix+"addresses", strings.Join(addresses, ","))
}

func compareAddresses(a, b address) int { return a.Addr().Compare(b.Addr()) }
