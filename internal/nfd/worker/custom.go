package worker

import (
	"errors"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/nfd/rule"
)

// rdmaRules are built into NFD's worker. They are rules so that later ones can refer to them.
const rdmaRules = `
- name: a Mellanox device
  labels: {rdma.capable: "true"}
  matchFeatures: [{feature: pci.device, matchExpressions: {vendor: "15b3"}}]
- name: the modules for RDMA in user space
  labels: {rdma.available: "true"}
  matchFeatures: [{feature: kernel.loadedmodule, matchExpressions: [ib_uverbs, rdma_ucm]}]
`

func customLabels(r *reading) map[string]string {
	last, parsed := r.config.cache.rules, map[userFile][]rule.Rule{}
	parse := func(file userFile) []rule.Rule {
		rules, known := last[file]
		if !known {
			var err error
			if rules, err = rule.ParseCustom(file.path, []byte(file.text)); err != nil {
				r.warn("%v; the file is skipped", err)
				return nil
			}
		}
		parsed[file] = rules
		return rules
	}
	rules := slices.Concat(parse(userFile{"built-in rules", rdmaRules}), r.config.custom)
	for _, file := range r.userFiles(customDir, 1, files.MaxSize) {
		rules = append(rules, parse(file)...)
	}
	r.config.cache.rules = parsed
	labels, dropped := rule.RunCustom(r.ctx, rules, r.Features)
	if labels == nil { // the rules did not finish, so their labels are unknown
		r.err = errors.New(strings.Join(dropped, "; "))
	}
	r.Warnings = append(r.Warnings, dropped...)
	return labels
}
