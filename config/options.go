package config

import (
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/setting"

	"github.com/whorl-agent/whorl/internal/hclfile"
)

const (
	nomadFingerprinters = `arch bridge consul env_aws env_azure env_digitalocean env_gce host_volume_plugins
		landlock nomad plugins_cni secrets_plugins signal vault`

	optionAllowlist = "fingerprint.allowlist"
	optionDenylist  = "fingerprint.denylist"
	optionWhitelist = "fingerprint.whitelist"
	optionBlacklist = "fingerprint.blacklist"
	optionLinkLocal = "fingerprint.network.disallow_link_local"
)

// decodeOption keeps the last value of each option that whorl uses. The rest
// belong to Nomad's task drivers.
func (l *loader) decodeOption(option hclfile.Value) {
	known := []string{optionAllowlist, optionDenylist, optionWhitelist, optionBlacklist, optionLinkLocal}
	if slices.Contains(known, option.Key) {
		l.options[option.Key] = option
	} else if near, found := hclfile.NearMiss(option.Key, known); found {
		option.Errorf("unknown option %q; did you mean %q?", option.Key, near)
	} else if strings.HasPrefix(option.Key, "fingerprint.") {
		option.Warnf("unknown option %q is skipped; %s", option.Key, hclfile.Suggest(option.Key, known))
	}
}

func (l *loader) applyOptions() {
	c := &l.config.Client
	if option := l.options[optionLinkLocal]; option.Exists() {
		hclfile.Bool(&c.DisallowLinkLocal)(option)
	}

	// A name that matches nothing is kept, since an empty allow list would allow everything.
	for _, name := range l.fingerprinterNames(optionAllowlist, optionWhitelist) {
		if whole := partOf(name); whole != "" && !slices.Contains(l.sourceNames(), name) {
			name = whole
		}
		c.Allowlist = append(c.Allowlist, name)
	}
	// Denying one of Nomad's fingerprinters does not deny the whorl source that includes it.
	for _, name := range l.fingerprinterNames(optionDenylist, optionBlacklist) {
		if !slices.Contains(strings.Fields(nomadFingerprinters), name) || slices.Contains(l.sourceNames(), name) {
			c.Denylist = append(c.Denylist, name)
		}
	}
	c.Allowlist = slices.Compact(slices.Sorted(slices.Values(c.Allowlist)))
	c.Denylist = slices.Compact(slices.Sorted(slices.Values(c.Denylist)))

	for _, source := range l.config.Sources {
		name := source.Plugin.Name
		if !source.Member && (len(c.Allowlist) > 0 && !slices.Contains(c.Allowlist, name) || slices.Contains(c.Denylist, name)) {
			source.Fingerprinter = nil
		}
	}
}

func (l *loader) sourceNames() (names []string) {
	for _, source := range l.config.Sources {
		if !source.Member {
			names = append(names, source.Plugin.Name)
		}
	}
	slices.Sort(names)
	return names
}

// fingerprinterNames reads a list, under its older key only if the newer is
// absent. An unknown name is kept: a custom build may have such a source.
func (l *loader) fingerprinterNames(key, olderKey string) []string {
	option := l.options[key]
	if !option.Exists() {
		option = l.options[olderKey]
	}
	if !option.Exists() {
		return nil
	}
	var names []string
	setting.Separated(&names, ",", func(name string) (string, error) { return name, nil })(option)

	ours := l.sourceNames()
	known := slices.Concat(ours, strings.Fields(nomadFingerprinters))
	for _, name := range names {
		if slices.Contains(known, name) {
			continue
		}
		choices := ours
		if near, found := hclfile.NearMiss(name, known); found {
			choices = []string{near}
		}
		option.Warnf("%s names the unknown fingerprinter %q; %s", option.Key, name, hclfile.Suggest(name, choices))
	}
	return names
}

// partOf returns the whorl fingerprinter that does the job of one of Nomad's among
// others, or "".
func partOf(nomadName string) string {
	switch nomadName {
	case "arch":
		return "cpu"
	case "plugins_cni":
		return "cni"
	case "signal", "landlock":
		return "host"
	case "env_aws", "env_azure", "env_digitalocean", "env_gce":
		return "platform"
	}
	return ""
}
