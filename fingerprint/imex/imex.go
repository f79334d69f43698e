// Package imex reports a machine's place in a multi-node NVLink fabric, and its
// IMEX channels.
package imex

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/nvidia"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source. It shares the driver's answers with the source gpu.
func Plugin(driver func(root string) *nvidia.Query) fingerprint.Plugin {
	return fingerprint.Plugin{Name: "imex", Slow: true, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		q := driver(s.Root())
		return fingerprint.WithHints(newFingerprinter(q, setting.Of(s)), q.Hints()), nil
	}}
}

const (
	keyClique   = "imex.clique"
	keyState    = "imex.fabric_state"
	keyHealth   = "imex.fabric_health"
	keyChannels = "imex.channels"
)

func newFingerprinter(q *nvidia.Query, settings *setting.All) fingerprint.Fingerprinter {
	return fingerprint.Func(func(ctx context.Context) (fingerprint.Result, error) {
		// The denylist is read here because it is not complete yet when the source is made.
		denied := slices.Contains(settings.Client.Denylist, "gpu")
		var report nvidia.Report
		var err error
		if !denied {
			report, err = q.Run(ctx)
		}
		channels, channelsErr := q.Channels()
		if channelsErr != nil {
			return fingerprint.Result{}, channelsErr
		}

		result := fingerprint.Result{Facts: map[string]string{}}
		switch {
		case err != nil:
		case denied:
			result = unknownFabric(len(channels) > 0, "gpu is on fingerprint.denylist, so the driver is not asked")
		default:
			result, err = describe(report, len(channels) > 0)
		}
		result.Facts[keyChannels] = joinNumbers(channels)
		maps.DeleteFunc(result.Facts, func(_, value string) bool { return value == "" })
		if err != nil && len(result.Facts) > 0 {
			err = fmt.Errorf("%w: %w", fingerprint.ErrPartial, err)
		}
		return result, err
	})
}

// unknownFabric is the result where no GPU can be asked. It warns only if there is a
// sign of a fabric, since most machines have none.
func unknownFabric(signOfFabric bool, cause string) fingerprint.Result {
	result := fingerprint.Result{Facts: map[string]string{}, Unknown: []string{keyClique, keyState, keyHealth}}
	if signOfFabric {
		result.Warnings = []string{"the NVLink fabric is unknown: " + cause}
	}
	return result
}

// member is a GPU that has a fabric, or did not say whether it has.
type member struct {
	nvidia.Fabric
	index int
}

func describe(report nvidia.Report, hasChannels bool) (fingerprint.Result, error) {
	var members, unanswered []member
	anyUsable, anyFabric, anyUnreachable := false, false, false
	for i, gpu := range report.GPUs {
		anyUsable = anyUsable || gpu.Usable
		anyFabric = anyFabric || gpu.Fabric.State != ""
		anyUnreachable = anyUnreachable || gpu.Unreachable
		if gpu.Fabric.Error != "" {
			unanswered = append(unanswered, member{gpu.Fabric, i})
		} else if gpu.Usable && gpu.Fabric.State != "" {
			members = append(members, member{gpu.Fabric, i})
		}
	}
	// If the usable GPUs have no fabric, a broken GPU is no sign of one.
	if anyUsable && !anyFabric && !slices.ContainsFunc(unanswered, func(m member) bool { return report.GPUs[m.index].Usable }) {
		unanswered = nil
	}

	none := fingerprint.Result{Facts: map[string]string{}}
	switch {
	case len(unanswered) > 0:
		causes := group(unanswered, func(m member) string { return m.Error })
		return faultsOnly(members), errors.New("cannot read the NVLink fabric (" + strings.Join(causes, "; ") + ")")
	case len(report.GPUs) == 0 && len(report.Warnings) == 0:
		return none, nil
	case !anyUsable && anyUnreachable:
		return none, errors.New("cannot read the NVLink fabric, because the driver reaches no usable GPU; see the source gpu")
	case !anyUsable:
		return unknownFabric(hasChannels || anyFabric, "no GPU is usable; see the source gpu"), nil
	case report.Source == nvidia.SourceProcfs:
		return unknownFabric(hasChannels, "neither NVML nor nvidia-smi is available"), nil
	}
	return describeMembers(members), nil
}

// faultsOnly keeps the verdicts that hold whatever the GPUs that did not answer would say.
func faultsOnly(members []member) fingerprint.Result {
	all := describeMembers(members)
	maps.DeleteFunc(all.Facts, func(_, value string) bool {
		return value != string(nvidia.FabricFailed) && value != string(nvidia.FabricUnhealthy)
	})
	if len(all.Facts) == 0 {
		return fingerprint.Result{Facts: all.Facts}
	}
	return fingerprint.Result{Facts: all.Facts, Warnings: group(members, problem)}
}

func describeMembers(members []member) fingerprint.Result {
	// The machine is as far along, and as healthy, as its worst GPU.
	state := worst(members, func(m member) nvidia.FabricState { return m.State },
		nvidia.FabricFailed, nvidia.FabricNotStarted, nvidia.FabricInProgress, nvidia.FabricCompleted)
	attached := slices.DeleteFunc(slices.Clone(members), func(m member) bool { return m.State != nvidia.FabricCompleted })
	// A GPU with no verdict comes before healthy, which every attached one must say.
	health := worst(attached, func(m member) nvidia.FabricHealth { return m.Health },
		nvidia.FabricUnhealthy, nvidia.FabricLimited, "", nvidia.FabricHealthy)
	result := fingerprint.Result{
		Facts:    map[string]string{keyState: string(state), keyHealth: string(health)},
		Warnings: group(members, problem),
	}
	if health == "" && len(attached) > 0 {
		result.Unknown = []string{keyHealth}
	}

	if state == nvidia.FabricCompleted {
		if cliques := group(members, membership); len(cliques) == 1 {
			result.Facts[keyClique] = members[0].Clique
		} else {
			result.Warnings = append(result.Warnings,
				"the GPUs disagree on their clique, so none is reported; check the fabric's partitions ("+strings.Join(cliques, "; ")+")")
		}
	}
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
	case m.HealthError != "":
		return "cannot read the NVLink fabric's health: " + m.HealthError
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
