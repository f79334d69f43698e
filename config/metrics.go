package config

import "github.com/whorl-agent/whorl/internal/hclfile"

func (l *loader) decodeMetrics(block hclfile.Value) {
	block.Decode(hclfile.Fields{
		"facts":   hclfile.List(&l.config.Metrics.Facts, parseGlob),
		"numbers": hclfile.List(&l.config.Metrics.Numbers, parseGlob),
	})
}
