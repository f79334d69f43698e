package explain

import (
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
)

func TestAModuleThatIsNotLoadedIsNoProblem(t *testing.T) {
	m := Machine{Node: &client.Node{Attributes: map[string]string{"kernel.module.amdgpu.loaded": "false", "nomad.network.a.loaded": "false"}}}
	if problems := m.Problems(); len(problems) != 1 || problems[0].Name != "nomad.network.a.loaded" {
		t.Errorf("the problems are %+v", problems)
	}
}

func TestWithNoNetworkTheStepIsToAddOne(t *testing.T) {
	m := Machine{Node: &client.Node{Attributes: map[string]string{"cni.ready": "false", "cni.reason": "there is no network in /etc/cni/net.d"}}}
	if problems := m.Problems(); len(problems) != 1 || !strings.HasPrefix(problems[0].Next[0], "add a network's file") {
		t.Errorf("the problems are %+v", problems)
	}
}

func TestWhatNomadLacksHasARemedy(t *testing.T) {
	for key, want := range map[string]string{"nomad.network.a.loaded": "SIGHUP", "nomad.driver.docker.healthy": "nomad node status"} {
		problems := Machine{Node: &client.Node{Attributes: map[string]string{key: "false"}}}.Problems()
		if len(problems) != 1 || len(problems[0].Next) != 2 ||
			!strings.Contains(problems[0].Next[0], want) || !strings.HasPrefix(problems[0].Next[1], "Nomad keeps away") {
			t.Errorf("the problems are %+v", problems)
		}
	}
}
