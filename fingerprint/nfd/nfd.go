// Package nfd stands in for Node Feature Discovery's worker and master. Its facts are the
// labels, annotations, taints and extended resources that NFD would put on the Node.
package nfd

import (
	"errors"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/nfd/discover"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the block nfd { ... }. Without it there is no source.
func Plugin(watch nfd.RuleWatcher) fingerprint.Plugin {
	return fingerprint.Plugin{Name: nfd.Source, Blocks: []string{"nfd"}, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		var settings discover.Settings
		var group setting.Group
		source := fingerprint.Plugin{Name: nfd.Source, Slow: true, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			return discover.New(settings, setting.Of(s), watch), nil
		}}
		err := s.Decode(hclfile.Fields{"nfd": func(block hclfile.Value) {
			group.Members = []fingerprint.Plugin{source}
			block.Decode(hclfile.Fields{
				"worker_config": setting.Path(&settings.WorkerConfig),
				"rule_files":    hclfile.List(&settings.RuleFiles, rulePath),
				"cluster_rules": hclfile.Bool(&settings.ClusterRules),
				"taints":        hclfile.Bool(&settings.Taints),
			})
		}})
		return group, err
	}}
}

func rulePath(text string) (string, error) {
	if text == "" {
		return "", errors.New("holds an empty path; remove it")
	}
	return setting.Absolute(text)
}
