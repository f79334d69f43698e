package config

import (
	"maps"
	"strings"

	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/setting"
)

func (l *loader) decodeTop(top hclfile.Value) {
	fields := l.topFields()
	fields["package"] = func(v hclfile.Value) {
		v.Errorf(`"package" has no effect here, since a package file is no config; check it with "whorl rollout apply -dry-run FILE"`)
	}
	fields["allow_rollouts"] = func(v hclfile.Value) { v.Errorf(`"allow_rollouts" has no effect here; move it inside fleet { ... }`) }
	decodeShared(top, fields, nomadTopSettings, l.clientFields, "inside client { ... }")
}

func (l *loader) topFields() hclfile.Fields {
	c := l.config
	fields := l.sourceBlocks()
	maps.Copy(fields, nomadAPIFields(&c.Nomad))
	maps.Copy(fields, hclfile.Fields{
		"name":              setting.UnlessZero(&c.Name, setting.Identifier),
		"datacenter":        setting.UnlessZero(&c.Datacenter, setting.Identifier),
		"data_dir":          setting.UnlessZero(&c.DataDir, setting.Path),
		"log_level":         setting.UnlessZero(&c.LogLevel, logLevel),
		"log_json":          hclfile.Bool(&c.LogJSON),
		"state_dir":         setting.Path(&c.StateDir),
		"run_dir":           setting.Path(&c.RunDir),
		"seamless_upgrades": hclfile.Bool(&c.SeamlessUpgrades),
		"stale_after":       hclfile.Duration(&c.StaleAfter),

		"client":        l.decodeClient,
		"watch":         l.decodeWatch,
		"metrics":       l.decodeMetrics,
		"api":           l.decodeAPI,
		"fingerprinter": hclfile.Labelled(l.decodeFingerprinter),
		"daemon":        hclfile.Labelled(l.decodeDaemon),
		"rules":         l.rules.DecodeRules,
		"condition":     hclfile.Labelled(l.rules.DecodeCondition),
		"imex":          l.decodeIMEX,
		"fleet":         l.decodeFleet,
		"publish":       hclfile.Labelled(l.decodePublisher),
	})
	return fields
}

func (l *loader) decodeWatch(block hclfile.Value) {
	block.Decode(hclfile.Fields{
		"enabled":       hclfile.Bool(&l.config.Watch.Enabled),
		"poll_interval": hclfile.PositiveDuration(&l.config.Watch.PollInterval),
	})
}

func logLevel(into *string) hclfile.Decoder { return hclfile.Parsed(into, parseLogLevel) }

func parseLogLevel(text string) (string, error) {
	switch {
	case text == "":
		return "", nil
	case strings.EqualFold(strings.TrimSpace(text), "warning"): // Nomad takes it too
		return "warn", nil
	}
	return hclfile.Choose(text, "trace", "debug", "info", "warn", "error", "off")
}
