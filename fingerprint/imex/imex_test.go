package imex

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/nvidia"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	cluster     = "00000001-0000-0000-0000-00000000000a"
	zeroCluster = "00000000-0000-0000-0000-000000000000"
)

// runSource fingerprints a fixture tree. smi is the script that stands in for
// nvidia-smi, or "" for none.
func runSource(t *testing.T, tree map[string]string, smi string) (fingerprint.Result, error) {
	t.Helper()
	bin := t.TempDir()
	if smi != "" {
		testenv.Script(t, filepath.Join(bin, "nvidia-smi"), "PATH=/usr/bin:/bin\n"+smi)
	}
	t.Setenv("PATH", bin)
	t.Setenv("LD_LIBRARY_PATH", "")
	return newFingerprinter(nvidia.NewQuery(testenv.Tree(t, tree), nil), &setting.All{}).Fingerprint(t.Context())
}

func check(t *testing.T, got fingerprint.Result, facts map[string]string, warnings ...string) {
	t.Helper()
	if diff := cmp.Diff(facts, got.Facts, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("facts (-want +got):\n%s", diff)
	}
	if !slices.EqualFunc(got.Warnings, warnings, strings.Contains) {
		t.Errorf("got warnings %q, want %q", got.Warnings, warnings)
	}
}

func fabric(state, status, uuid string, clique int, health string) string {
	return fmt.Sprintf("<fabric><state>%s</state><status>%s</status><clusterUuid>%s</clusterUuid><cliqueId>%d</cliqueId><health>%s</health></fabric>",
		state, status, uuid, clique, health)
}

func TestFabric(t *testing.T) {
	attached := func(health string) string { return fabric("Completed", "Success", cluster, 0, health) }
	healthy := attached("<summary>Healthy</summary>")
	for name, c := range map[string]struct {
		second                         string // beside a healthy first GPU
		clique, state, health, warning string
	}{
		"healthy":         {healthy, cluster + ".0", "completed", "healthy", ""},
		"no fabric":       {"", cluster + ".0", "completed", "healthy", ""},
		"lost":            {"<uuid>GPU is lost</uuid>" + fabric("Not Started", "N/A", zeroCluster, 0, ""), cluster + ".0", "completed", "healthy", ""},
		"unhealthy":       {attached("<summary>Unhealthy</summary>"), cluster + ".0", "completed", "unhealthy", "GPU 1: the NVLink fabric is unhealthy"},
		"limited":         {attached("<summary>Limited Capacity</summary>"), cluster + ".0", "completed", "limited_capacity", "limited capacity"},
		"bad route":       {attached("<route_unhealthy>True</route_unhealthy>"), cluster + ".0", "completed", "unhealthy", "is unhealthy"},
		"no partition":    {attached("<incorrect_configuration>No Partition</incorrect_configuration>"), cluster + ".0", "completed", "unhealthy", "is unhealthy"},
		"too few links":   {attached("<incorrect_configuration>Insufficient Nvlinks</incorrect_configuration>"), cluster + ".0", "completed", "unhealthy", "is unhealthy"},
		"recovering":      {attached("<route_recovery_in_progress>True</route_recovery_in_progress>"), cluster + ".0", "completed", "unhealthy", "is unhealthy"},
		"no verdict":      {attached("<summary>Timeout</summary>"), cluster + ".0", "completed", "", "cannot read the NVLink fabric's health: Timeout"},
		"low bandwidth":   {attached("<bandwidth>Degraded</bandwidth>"), cluster + ".0", "completed", "limited_capacity", "limited capacity"},
		"in progress":     {fabric("In Progress", "N/A", cluster, 0, ""), "", "in_progress", "healthy", "GPU 1: joining the NVLink fabric is in progress"},
		"not started":     {fabric("Not Started", "N/A", zeroCluster, 0, ""), "", "not_started", "healthy", "has not started"},
		"failed":          {fabric("Completed", "Timeout", cluster, 0, ""), "", "failed", "healthy", "failed (Timeout)"},
		"another clique":  {fabric("Completed", "Success", cluster, 7, ""), "", "completed", "", "(GPU 0: " + cluster + ".0; GPU 1: " + cluster + ".7)"},
		"outside cluster": {fabric("Completed", "Success", zeroCluster, 0, ""), "", "completed", "", "GPU 1: no clique"},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := runSource(t, nil, `echo '<nvidia_smi_log><gpu id="0:1:0.0">`+healthy+`</gpu><gpu id="0:2:0.0">`+c.second+`</gpu></nvidia_smi_log>'`)
			testenv.Must(t, err)
			facts := map[string]string{"imex.fabric_state": c.state}
			if c.health != "" {
				facts["imex.fabric_health"] = c.health
			} else if !slices.Contains(result.Unknown, "imex.fabric_health") {
				t.Errorf("the health is left out, but only %q are unknown", result.Unknown)
			}
			if c.clique != "" {
				facts["imex.clique"] = c.clique
			}
			if c.warning == "" {
				check(t, result, facts)
			} else {
				check(t, result, facts, c.warning)
			}
		})
	}
}

func TestFabricThatDoesNotAnswerIsAnError(t *testing.T) {
	healthy := fabric("Completed", "Success", cluster, 0, "<summary>Healthy</summary>")
	for name, broken := range map[string]string{
		"state":     fabric("Timeout", "N/A", cluster, 0, ""),
		"new state": fabric("Resting", "N/A", cluster, 0, ""),
		"status":    fabric("Completed", "N/A", cluster, 0, ""),
		"cluster":   fabric("Completed", "Success", "Unknown Error", 0, ""),
		"clique":    strings.Replace(healthy, "<cliqueId>0", "<cliqueId>Unknown Error", 1),
	} {
		for which, first := range map[string]string{"one GPU": healthy, "every GPU": broken} {
			t.Run(name+" of "+which, func(t *testing.T) {
				result, err := runSource(t, map[string]string{"dev/nvidia-caps-imex-channels/channel0": ""},
					`echo '<nvidia_smi_log><gpu id="0:1:0.0"><uuid>GPU-1</uuid>`+first+`</gpu><gpu id="0:2:0.0"><uuid>GPU-2</uuid>`+broken+`</gpu></nvidia_smi_log>'`)
				if !errors.Is(err, fingerprint.ErrPartial) || !strings.Contains(err.Error(), "cannot read the NVLink fabric") {
					t.Errorf("got the error %v", err)
				}
				check(t, result, map[string]string{"imex.channels": "0"})
			})
		}
	}
}

func TestChannelsNeedNoDriver(t *testing.T) {
	const dir = "dev/nvidia-caps-imex-channels/"
	result, err := runSource(t, map[string]string{dir + "channel10": "", dir + "channel2": "", dir + "channel0": "", dir + "channel-1": "", dir + "7": ""}, "")
	testenv.Must(t, err)
	check(t, result, map[string]string{"imex.channels": "0,2,10"})
}

func TestNoGPUIsAbsent(t *testing.T) {
	result, err := runSource(t, nil, "")
	testenv.Must(t, err)
	check(t, result, nil)
}

func TestFailedQueryIsNotAMissingClique(t *testing.T) {
	if result, err := runSource(t, nil, "exit 255"); err == nil {
		t.Errorf("got %v, want an error", result)
	}
}

func TestCorpus(t *testing.T) {
	for file, rows := range testenv.Expected(t, "nvidia-smi") {
		t.Run(filepath.Base(file), func(t *testing.T) {
			result, err := runSource(t, nil, "cat '"+file+"'")
			testenv.Must(t, err)
			if want, ok := rows["in_fabric_cluster"]; ok && want != strconv.FormatBool(result.Facts["imex.clique"] != "") {
				t.Errorf("got %v, want in_fabric_cluster = %s", result.Facts, want)
			}
			switch uuid := rows["cluster_uuid"]; uuid {
			case "":
				check(t, result, nil)
			case zeroCluster:
				check(t, result, map[string]string{"imex.fabric_state": "completed"})
			default:
				check(t, result, map[string]string{
					"imex.clique": uuid + "." + rows["clique_id"], "imex.fabric_state": "completed", "imex.fabric_health": "healthy",
				})
			}
		})
	}
}
