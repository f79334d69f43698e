// Package imex reports a machine's place in a multi-node NVLink fabric, and its
// IMEX channels.
package imex

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/nvidia"
)

// Plugin declares the source. It shares the driver's answers with the source gpu.
func Plugin(driver func(root string) *nvidia.Query) fingerprint.Plugin {
	return fingerprint.Plugin{Name: "imex", Slow: true, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		q := driver(s.Root())
		return fingerprint.WithHints(newFingerprinter(q), q.Hints()), nil
	}}
}

func newFingerprinter(q *nvidia.Query) fingerprint.Fingerprinter {
	return fingerprint.Func(func(ctx context.Context) (fingerprint.Result, error) {
		report, err := q.Run(ctx)
		if err != nil {
			return fingerprint.Result{}, err
		}
		channels, err := q.Channels()
		if err != nil {
			return fingerprint.Result{}, err
		}
		return describe(report.GPUs, channels), nil
	})
}

// member is a GPU that has a fabric.
type member struct {
	nvidia.Fabric
	index int
}

func describe(gpus []nvidia.GPU, channels []int) fingerprint.Result {
	var members []member
	for i, gpu := range gpus {
		if gpu.Usable && gpu.Fabric.State != "" {
			members = append(members, member{gpu.Fabric, i})
		}
	}

	// The machine is as far along, and as healthy, as its worst GPU.
	state := worst(members, func(m member) nvidia.FabricState { return m.State },
		nvidia.FabricFailed, nvidia.FabricNotStarted, nvidia.FabricInProgress, nvidia.FabricCompleted)
	health := worst(members, func(m member) nvidia.FabricHealth { return m.Health },
		nvidia.FabricUnhealthy, nvidia.FabricLimited, nvidia.FabricHealthy)
	result := fingerprint.Result{
		Facts: map[string]string{
			"imex.fabric_state":  string(state),
			"imex.fabric_health": string(health),
			"imex.channels":      joinNumbers(channels),
		},
		Warnings: group(members, problem),
	}

	if state == nvidia.FabricCompleted {
		if cliques := group(members, membership); len(cliques) == 1 {
			result.Facts["imex.clique"] = members[0].Clique
		} else {
			result.Warnings = append(result.Warnings,
				"the GPUs disagree on their clique, so none is reported; check the fabric's partitions ("+strings.Join(cliques, "; ")+")")
		}
	}
	maps.DeleteFunc(result.Facts, func(_, value string) bool { return value == "" })
	return result
}

func worst[T ~string](members []member, of func(member) T, worstFirst ...T) T {
	for _, value := range worstFirst {
		if slices.ContainsFunc(members, func(m member) bool { return of(m) == value }) {
			return value
		}
	}
	return ""
}

func problem(m member) string {
	const advice = "; check the fabric manager"
	switch {
	case m.State == nvidia.FabricFailed:
		return "joining the NVLink fabric failed (" + m.Failure + ")" + advice
	case m.State == nvidia.FabricNotStarted:
		return "joining the NVLink fabric has not started" + advice
	case m.State == nvidia.FabricInProgress:
		return "joining the NVLink fabric is in progress; if that lasts, check the fabric manager"
	case m.Health == nvidia.FabricUnhealthy:
		return "the NVLink fabric is unhealthy" + advice
	case m.Health == nvidia.FabricLimited:
		return "the NVLink fabric has limited capacity" + advice
	}
	return ""
}

func membership(m member) string {
	if m.Clique == "" {
		return "no clique"
	}
	return m.Clique
}

// group gives one line for each distinct text, with the GPUs that it is about.
func group(members []member, text func(member) string) []string {
	indexes := map[string][]int{}
	for _, m := range members {
		if t := text(m); t != "" {
			indexes[t] = append(indexes[t], m.index)
		}
	}
	var lines []string
	for t, gpus := range indexes {
		lines = append(lines, fmt.Sprintf("GPU %s: %s", joinNumbers(gpus), t))
	}
	slices.Sort(lines)
	return lines
}

func joinNumbers(numbers []int) string {
	texts := make([]string, len(numbers))
	for i, n := range numbers {
		texts[i] = strconv.Itoa(n)
	}
	return strings.Join(texts, ",")
}
