package worker

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/nfd/rule"
)

// Config is the settings of NFD's worker. It also carries what one [Read] keeps for the next,
// so use the same one until the settings are loaded again. The zero value is the defaults, and
// keeps nothing.
type Config struct {
	featureSources, labelSources   map[string]bool
	labelWhiteList                 *regexp.Regexp
	noPublishFeatures              []string
	sleepInterval                  time.Duration
	cpuidBlacklist, cpuidWhitelist []string
	kconfigFile                    string // under the root
	configOpts                     []string
	pci, usb                       busConfig
	custom                         []rule.Rule

	text     []byte // of the file
	warnings []string
	cache    *cache
}

// commonFlags are those of nearly every x86 CPU, or are labelled in another way.
const commonFlags = `AVX10 BMI1 BMI2 CLMUL CMOV CX16 ERMS F16C HTT LZCNT MMX MMXEXT NX POPCNT RDRAND RDSEED RDTSCP
	SGX SGXLC SSE SSE2 SSE3 SSE4 SSE42 SSSE3 TDX_GUEST`

func defaults() Config {
	return Config{
		featureSources: allSources(),
		labelSources:   allSources(),
		cpuidBlacklist: strings.Fields(commonFlags),
		configOpts:     []string{"NO_HZ", "NO_HZ_IDLE", "NO_HZ_FULL", "PREEMPT"},
		pci:            busConfig{[]string{"03", "0b40", "12"}, []string{"class", "vendor"}},
		usb:            busConfig{[]string{"0e", "ef", "fe", "ff"}, []string{"class", "vendor", "device"}},
		cache:          newCache(),
	}
}

func allSources() map[string]bool {
	all := map[string]bool{}
	for _, s := range sources() {
		all[s.name] = true
	}
	return all
}

// Reread reads NFD's worker config from the path that c came from, or from any if c is zero. It
// returns c, with what that keeps, while the text is the same. An empty path gives the defaults.
// A setting that NFD would ignore becomes a warning of each [Read].
func (c Config) Reread(path string) (Config, error) {
	var text []byte
	var err error
	if path != "" {
		text, err = files.ReadText(path)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// NFD would go on with its defaults, under which other labels would lapse.
		return Config{}, fmt.Errorf("%w; correct worker_config, or remove it to use NFD's defaults", err)
	case err != nil:
		return Config{}, err
	case c.cache != nil && bytes.Equal(text, c.text):
		return c, nil
	case c.cache != nil && len(text) == 0:
		// A program that writes in place empties the file first.
		return Config{}, fmt.Errorf("%s: has been emptied; write it again, or write {} in it for NFD's defaults", path)
	}
	return parseConfig(path, text)
}

func parseConfig(path string, text []byte) (Config, error) {
	c := defaults()
	c.text = text
	d := &decoder{path: path}
	d.document(text, settings{
		"core": func(n *yaml.Node) { c.decodeCore(d, n) },
		"sources": d.section(settings{
			"cpu": d.section(settings{"cpuid": d.section(settings{
				"attributeBlacklist": d.list(&c.cpuidBlacklist),
				"attributeWhitelist": d.list(&c.cpuidWhitelist),
			})}),
			"kernel": d.section(settings{
				"kconfigFile": func(n *yaml.Node) { c.kconfigFile = d.text(n) },
				"configOpts":  d.list(&c.configOpts),
			}),
			"pci":    c.pci.decoder(d, pciFields()),
			"usb":    c.usb.decoder(d, usbFields()),
			"custom": func(n *yaml.Node) { c.custom = d.rules(n) },
			"local":  ignore,
			"fake":   ignore,
		}),
	})
	if d.err != nil {
		return Config{}, d.err
	}
	if c.warnings = d.warnings; path != "" && len(text) == 0 {
		c.warnings = []string{path + ": is empty, so NFD's defaults apply; write it again, or write {} in it"}
	}
	return c, nil
}

func (c *Config) decodeCore(d *decoder, core *yaml.Node) {
	var older map[string]bool
	d.section(settings{
		"featureSources":    func(n *yaml.Node) { c.featureSources = decodeSources(d, n) },
		"labelSources":      func(n *yaml.Node) { c.labelSources = decodeSources(d, n) },
		"noPublishFeatures": d.list(&c.noPublishFeatures),
		"sources": func(n *yaml.Node) {
			if !isNull(n) {
				older = decodeSources(d, n)
			}
		},
		"labelWhiteList": func(n *yaml.Node) {
			var err error
			if c.labelWhiteList, err = regexp.Compile(d.text(n)); err != nil {
				d.fail(n, "labelWhiteList: %v; write a regular expression in Go's syntax", err)
			}
		},
		"sleepInterval": func(n *yaml.Node) { c.sleepInterval = decodeInterval(d, n) },
		"noPublish": func(n *yaml.Node) {
			if on := false; n.Decode(&on) == nil && on {
				d.warn(n, "noPublish is ignored; to publish nothing, remove whorl's publish block")
			}
		},
		// These are about NFD's own log and objects.
		"klog": ignore, "noOwnerRefs": ignore, "ownerRefs": ignore,
	})(core)
	if older != nil { // the older name wins
		c.labelSources = older
	}
}

// decodeSources goes through names in order. "all" adds every source, and "-usb" removes one.
func decodeSources(d *decoder, n *yaml.Node) map[string]bool {
	var names []string
	d.list(&names)(n)
	chosen := map[string]bool{}
	for _, entry := range names {
		switch name, removed := strings.CutPrefix(entry, "-"); {
		case entry == "all":
			chosen = allSources()
		case allSources()[name]:
			chosen[name] = !removed
		case entry != "-fake":
			d.warn(n, "the source %q is unknown, and is ignored; use all, or one of %s", name, sortedNames(allSources()))
		}
	}
	return chosen
}

// decodeInterval returns 0, which is the agent's own poll, where NFD would not poll.
func decodeInterval(d *decoder, n *yaml.Node) time.Duration {
	text := d.text(n)
	if text == "" {
		return 0
	}
	if n.ShortTag() == "!!int" {
		text += "ns"
	}
	interval, err := time.ParseDuration(text)
	if err != nil {
		d.fail(n, "sleepInterval: %q is not a duration; write one such as 60s", n.Value)
	}
	if interval <= 0 {
		return 0
	}
	return max(interval, time.Second)
}

func (c *busConfig) decoder(d *decoder, known []string) func(*yaml.Node) {
	return d.section(settings{
		"deviceClassWhitelist": d.list(&c.classes),
		"deviceLabelFields": func(n *yaml.Node) {
			var wanted []string
			d.list(&wanted)(n)
			for _, field := range wanted {
				if !slices.Contains(known, field) {
					d.warn(n, "the field %q is unknown, and is ignored; use %s", field, strings.Join(known, ", "))
				}
			}
			if fields := slices.DeleteFunc(slices.Clone(known), func(f string) bool { return !slices.Contains(wanted, f) }); len(fields) > 0 {
				c.fields = fields
			}
		},
	})
}
