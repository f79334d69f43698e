package setting

import (
	"strings"

	"github.com/whorl-agent/whorl/internal/hclfile"
)

// Probe is a readiness check. Exactly one field is set.
type Probe struct {
	Command []string
	Socket  string
	TCP     string
	HTTP    string
}

// Ready decodes a ready block. It replaces an earlier one, since a probe is of
// one kind.
func Ready(into **Probe) hclfile.Decoder {
	return func(block hclfile.Value) {
		p := &Probe{}
		*into = p
		fields := hclfile.Fields{
			"command": Command(&p.Command),
			"socket":  Path(&p.Socket),
			"tcp":     HostPort(&p.TCP),
			"http":    Address(&p.HTTP, "http", "https"),
		}
		if !block.Decode(fields) {
			return
		}
		kinds := 0
		for _, set := range []bool{p.Command != nil, p.Socket != "", p.TCP != "", p.HTTP != ""} {
			if set {
				kinds++
			}
		}
		if kinds != 1 {
			block.Errorf("%s has %d probes; set exactly one of: %s", block.Key, kinds, strings.Join(fields.Names(), ", "))
		}
	}
}
