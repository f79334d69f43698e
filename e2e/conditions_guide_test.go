package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const conditionsGuide = "../docs/guides/conditions.md"

func TestTheGuidesDrillCordonsANodeAndLeavesNothing(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	_, drill, _ := strings.Cut(testenv.Read(t, conditionsGuide), "\n## A drill\n")
	drill, _, _ = strings.Cut(drill, "\n## ")
	steps := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(drill, -1)
	expected := []struct {
		prints  []string
		tainted bool
	}{
		{[]string{"+ condition.Drill.state passing"}, false},
		{[]string{"condition Drill is failing", "check.drill.ok = false", "kubernetes: cordoned", "whorl clear check.drill", "whorl silence Drill",
			"not-ready:NoSchedule", "Kubernetes set this"}, true},
		{[]string{"Drill is silenced until"}, false},
		{[]string{"Drill is not silenced"}, true},
		{[]string{"Cleared check.drill", "- condition.Drill.state"}, false},
	}
	if len(steps) != len(expected) {
		t.Fatalf("the drill has %d steps", len(steps))
	}

	m := watched(t)
	m.replaceKernelLog()
	s := &kubeScenario{t: t, server: startKubeAPIServer(t, startEtcd(t, 1)), machine: m}
	s.createNode()
	s.writeKubeconfig(kubeAdminToken)
	m.configure(`publish "kubernetes" { kubeconfig = "$DIR/kubeconfig", node_name = "gpu-07" }`)
	m.start()
	node := func() string { return string(s.server.do(http.MethodGet, kubeNodePath, "")) }
	for i, step := range steps {
		shell := exec.Command("/bin/sh", "-ec", strings.ReplaceAll(step[1], "/etc/whorl.d", m.path("whorl.d")))
		shell.Env = []string{"PATH=" + filepath.Dir(os.Getenv(binaryVariable)) + ":/usr/bin:/bin", "WHORL_ADDR=unix://" + m.path("run/whorl.sock")}
		startProcess(t, shell).exits(0).prints(expected[i].prints...)
		testenv.Eventually(t, "the taint is as the guide says after:\n"+step[1], func() bool {
			return strings.Contains(node(), `"key":"whorl.node/unhealthy"`) == expected[i].tainted
		})
	}
	testenv.Eventually(t, "the Node has no trace of the drill", func() bool { return !strings.Contains(strings.ToLower(node()), "drill") })
}
