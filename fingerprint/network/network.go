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
	"github.com/whorl-agent/whorl/internal/changed"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/glob"
	"github.com/whorl-agent/whorl/internal/hclfile"
	sysfs "github.com/whorl-agent/whorl/internal/machine"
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
			return newFingerprinter(setting.Of(s), own), err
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

type fingerprinter struct {
	config   *setting.All
	own      settings
	wantIPv6 bool

	links []*link // of the last run
	parts collect.Parts
}

func newFingerprinter(cfg *setting.All, own settings) *fingerprinter {
	wantIPv6 := cfg.Client.PreferredAddressFamily == "ipv6" ||
		slices.ContainsFunc(own.preferCIDRs, func(cidr netip.Prefix) bool { return cidr.Addr().Is6() })
	return &fingerprinter{config: cfg, own: own, wantIPv6: wantIPv6}
}

// Watch implements [fingerprint.Watcher].
func (*fingerprinter) Watch() fingerprint.Hints {
	return fingerprint.Hints{Network: true, Subsystems: []string{"infiniband"}}
}

// UsesChanges implements [changed.User].
func (*fingerprinter) UsesChanges() {}

func (f *fingerprinter) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	tree, client := files.NewTree(f.config.Root), &f.config.Client
	m, err := f.readMachine(ctx, tree)
	if err != nil {
		return fingerprint.Result{}, err
	}
	r := report{collect.NewReport()}
	primary := r.addPrimary(m, client, f.own.preferCIDRs)
	selected := append(r.addHostNetworks(m, primary, client), primary, m.defaultLink)
	parts := make([]*fingerprint.Result, 0, len(m.links))
	for _, l := range m.links {
		switch {
		case l == primary && client.NetworkSpeed > 0:
			part := reportLink(tree, l)
			part.Facts["network.link."+l.name+".speed_mbps"] = strconv.Itoa(client.NetworkSpeed)
			parts = append(parts, part)
		case !l.hidden || slices.Contains(selected, l):
			// A failed read is made again, and so gives its warning again.
			if l.result == nil || len(l.result.Unknown) > 0 {
				l.result = reportLink(tree, l)
			}
			parts = append(parts, l.result)
		}
	}
	r.addRDMA(tree)
	f.parts.AddTo(ctx, &r.Result, parts)
	return r.Finish(tree)
}

// readMachine reads again only the links that events have named, where it can.
func (f *fingerprinter) readMachine(ctx context.Context, tree *files.Tree) (*machine, error) {
	n, m := newRtnetlink(), &machine{}
	defer n.release()
	isFixture := !sysfs.IsSysfs(tree, netDir)
	var err error
	if changes := changed.From(ctx); changes != nil && len(changes.Files) == 0 && f.links != nil && !isFixture {
		m.links, err = n.updateLinks(ctx, f.links, changes.Links)
	} else {
		m.links, err = n.allLinks(ctx)
	}
	if err != nil {
		return nil, err
	}
	if err := m.readDefaults(ctx, n, f.wantIPv6); err != nil {
		return nil, err
	}
	if f.links = m.links; isFixture {
		f.links = nil
		m.addFixtureLinks(tree)
	}
	for _, l := range m.links {
		if !l.classified {
			l.classified, l.hidden = true, glob.Any(f.own.ignoreLinks, l.name) || l.forContainers()
		}
	}
	return m, nil
}

// report gathers the result of one run.
type report struct{ *collect.Report }

func reportLink(tree *files.Tree, l *link) *fingerprint.Result {
	r := collect.NewReport()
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
	return &r.Result
}

func compareAddresses(a, b address) int { return a.Addr().Compare(b.Addr()) }
