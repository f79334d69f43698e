package config

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/template"

	"github.com/whorl-agent/whorl/internal/setting"

	sockaddr "github.com/hashicorp/go-sockaddr/template"

	"github.com/whorl-agent/whorl/internal/hclfile"
)

func (l *loader) decodeClient(block hclfile.Value) {
	decodeShared(block, l.clientFields(), nomadClientSettings, l.topFields, "out of client { ... }")
}

func (l *loader) clientFields() hclfile.Fields {
	c := &l.config.Client
	return hclfile.Fields{
		"enabled":        setting.UnlessZero(&l.config.BesideNomad, hclfile.Bool),
		"cni_config_dir": unlessEmpty(&c.CNIConfigDirs, searchPath),
		"cni_path":       unlessEmpty(&c.CNIPath, searchPath),

		"network_interface":        setting.UnlessZero(&c.NetworkInterface, interfaceName),
		"preferred_address_family": setting.UnlessZero(&c.PreferredAddressFamily, addressFamily),
		"network_speed":            setting.UnlessZero(&c.NetworkSpeed, hclfile.Int),
		"host_network":             hclfile.LabelledOr(l.decodeHostNetwork, skipUnlabelled),

		"cpu_total_compute":     setting.UnlessZero(&c.CPUTotalCompute, hclfile.Int),
		"cpu_disable_dmidecode": setting.UnlessZero(&c.CPUDisableDMIDecode, hclfile.Bool),
		"memory_total_mb":       setting.UnlessZero(&c.MemoryTotalMB, hclfile.Int),
		"disk_total_mb":         setting.UnlessZero(&c.DiskTotalMB, hclfile.Int),
		"reservable_cores":      unlessEmpty(&l.reservableCores, coreRanges),
		"reserved":              l.decodeReserved,
		"alloc_dir":             setting.UnlessZero(&c.AllocDir, setting.Path),

		"node_class": setting.UnlessZero(&c.NodeClass, setting.Identifier),
		"node_pool":  setting.UnlessZero(&c.NodePool, setting.Identifier),
		"meta":       hclfile.Flattened(l.decodeMeta),
		"options":    hclfile.Flattened(l.decodeOption),
	}
}

func (l *loader) decodeReserved(block hclfile.Value) {
	decodeShared(block, hclfile.Fields{
		"cpu":   setting.UnlessZero(&l.config.Client.ReservedCPU, hclfile.Int),
		"cores": unlessEmpty(&l.reservedCores, coreRanges),
	}, nomadReservedSettings, nil, "")
}

func (l *loader) decodeMeta(entry hclfile.Value) {
	c := &l.config.Client
	if slices.Contains(strings.Split(entry.Key, "."), "") {
		entry.Errorf("meta key %q has an empty part; put a name on both sides of each dot", entry.Key)
	} else if text, ok := entry.Text(); ok {
		c.Meta[entry.Key] = text
	}
}

func (l *loader) decodeHostNetwork(block hclfile.Value) {
	c := &l.config.Client
	network := setting.HostNetwork{Name: block.Key}
	if network.Name == "" {
		block.Errorf("host_network has an empty label; give it a name")
	}
	decodeShared(block, hclfile.Fields{
		"cidr":      setting.Separated(&network.CIDRs, ",", setting.ParseCIDR),
		"interface": interfaceName(&network.Interface),
	}, nomadHostNetworkSettings, nil, "")
	c.HostNetworks = append(c.HostNetworks, network)
}

// finishHostNetworks keeps only the last network of each name.
func (l *loader) finishHostNetworks() {
	c := &l.config.Client
	remaining := map[string]int{}
	for _, network := range c.HostNetworks {
		remaining[network.Name]++
	}
	var kept []setting.HostNetwork
	for _, network := range c.HostNetworks {
		if remaining[network.Name]--; remaining[network.Name] == 0 {
			kept = append(kept, network)
		}
	}
	c.HostNetworks = kept
}

// skipUnlabelled only warns, because Nomad starts with such a block.
func skipUnlabelled(block hclfile.Value) {
	block.Warnf(`%s has no label, and is skipped; write %[1]s "NAME" { ... }`, block.Key)
}

func searchPath(into *[]string) hclfile.Decoder {
	workingDir := sync.OnceValues(os.Getwd)
	return setting.Separated(into, ":", func(path string) (string, error) { return setting.Resolve(path, workingDir) })
}

func addressFamily(into *string) hclfile.Decoder {
	return hclfile.Parsed(into, func(text string) (string, error) {
		if text == "" {
			return "", nil
		}
		return hclfile.Choose(text, "ipv4", "ipv6")
	})
}

// interfaceName checks a template's syntax. Running it would read the machine.
func interfaceName(into *string) hclfile.Decoder {
	return hclfile.Parsed(into, func(text string) (string, error) {
		if text = strings.TrimSpace(text); !strings.Contains(text, "{{") {
			return text, nil
		}
		_, err := template.New("").Funcs(sockaddr.SourceFuncs).Funcs(sockaddr.SortFuncs).
			Funcs(sockaddr.FilterFuncs).Funcs(sockaddr.HelperFuncs).Parse(text)
		if err != nil {
			_, cause, _ := strings.Cut(strings.TrimPrefix(err.Error(), "template: "), ": ")
			return "", fmt.Errorf("is not a go-sockaddr template (%s); correct it, or give an interface's name", cause)
		}
		return text, nil
	})
}

type coreRange struct{ first, last int }

// coreRanges decodes a CPU list such as "0-3,8".
func coreRanges(into *[]coreRange) hclfile.Decoder {
	return setting.Separated(into, ",", parseCoreRange)
}

// coreNumbers spells ranges out as sorted, distinct numbers. It is called only for the final
// value, since a few bytes of text can expand to 65,536 numbers.
func coreNumbers(ranges []coreRange) []int {
	slices.SortFunc(ranges, func(a, b coreRange) int { return cmp.Compare(a.first, b.first) })
	var numbers []int
	next := 0
	for _, r := range ranges {
		for next = max(next, r.first); next <= r.last; next++ {
			numbers = append(numbers, next)
		}
	}
	return numbers
}

func parseCoreRange(text string) (coreRange, error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if firstErr != nil || lastErr != nil || first > last {
		return coreRange{}, fmt.Errorf(`cannot hold %q; write CPU numbers up to 65535 and rising ranges, such as "0-3,8"`, text)
	}
	return coreRange{int(first), int(last)}, nil
}
