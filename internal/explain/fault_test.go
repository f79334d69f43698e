package explain

import (
	"testing"

	"github.com/whorl-agent/whorl/client"
)

func TestAModuleThatIsNotLoadedIsNoProblem(t *testing.T) {
	m := Machine{Node: &client.Node{Attributes: map[string]string{"kernel.module.amdgpu.loaded": "false", "nomad.network.a.loaded": "false"}}}
	if problems := m.Problems(); len(problems) != 1 || problems[0].Name != "nomad.network.a.loaded" {
		t.Errorf("the problems are %+v", problems)
	}
}
