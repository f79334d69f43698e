// Package gfd gives the labels of NVIDIA's GPU Feature Discovery.
//
// These always hold:
//
//   - A run that could not tell a label returns an error, so that none is withdrawn.
//   - The labels depend neither on the time of the run nor on the driver's order of GPUs.
//   - Without a gfd block there is no source, and the driver is asked nothing more.
package gfd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/nvidia"
	"github.com/whorl-agent/whorl/internal/setting"
)

// The values of mig_strategy.
const (
	strategyNone   = "none"
	strategySingle = "single"
	strategyMixed  = "mixed"
)

// Plugin declares the block gfd { ... }. Its source shares the driver's answers with gpu and imex.
func Plugin(driver func(root string) *nvidia.Query) fingerprint.Plugin {
	return fingerprint.Plugin{Name: nfd.GFDSource, Blocks: []string{"gfd"}, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		present, strategy := false, strategyNone
		err := s.Decode(hclfile.Fields{"gfd": func(block hclfile.Value) {
			present = true
			block.Decode(hclfile.Fields{"mig_strategy": hclfile.OneOf(&strategy, strategyNone, strategySingle, strategyMixed)})
		}})
		if !present {
			return setting.Group{}, err
		}
		query := driver(s.Root())
		query.WantDetails()
		return setting.Group{Members: []fingerprint.Plugin{{
			Name: nfd.GFDSource, Prefixes: []string{nfd.GFDSource + "."}, Slow: true,
			New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
				return source{query: query, strategy: strategy, agent: setting.Of(s)}, nil
			},
		}}}, err
	}}
}

type source struct {
	query    *nvidia.Query
	strategy string
	agent    *setting.All
}

func (s source) Watch() fingerprint.Hints { return s.query.Hints() }

func (s source) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	if slices.Contains(s.agent.Client.Denylist, "gpu") {
		return fingerprint.Result{}, errors.New("gpu is on fingerprint.denylist, so the driver is not asked; take it off, or remove the gfd block")
	}
	report, err := s.query.Run(ctx)
	hasGPU := slices.ContainsFunc(report.GPUs, func(gpu nvidia.GPU) bool { return !gpu.SetAside })
	switch {
	case hasGPU:
	case err != nil:
		return fingerprint.Result{}, err
	case len(report.GPUs) == 0 && (report.Doubt != "" || len(report.Warnings) > 0):
		return fingerprint.Result{}, noGPUListed(report)
	default:
		return fingerprint.Result{}, nil
	}

	l, tree := newLabels(), files.NewTree(s.agent.Root)
	l.addMachine(tree)
	l.addSettings(s.strategy)
	if err != nil {
		l.fail(err)
	} else {
		l.addReport(tree, report, s.strategy)
	}
	l.fail(tree.Err())
	l.fail(tree.Unreadable())

	result := fingerprint.Result{Facts: nfd.Outputs{Labels: l.values}.Facts(nfd.GFDSource), Warnings: l.warnings, Unknown: l.unknown}
	if err := l.err(); err != nil {
		return result, fmt.Errorf("%w: %w", fingerprint.ErrPartial, err)
	}
	return result, nil
}
