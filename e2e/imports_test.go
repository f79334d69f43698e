package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// A program that only fingerprints, or only talks to an agent, should not have to link these.
func TestTheCorePackagesNeedNoEtcdGRPCOrKubernetes(t *testing.T) {
	t.Parallel()
	heavy := []string{"go.etcd.io/", "google.golang.org/grpc", "k8s.io/", "sigs.k8s.io/"}
	for _, pkg := range []string{"api", "client", "fingerprint", "fingerprint/cni"} {
		list := exec.Command("go", "list", "-deps", "./"+pkg)
		list.Dir = testenv.Repo()
		out, err := list.CombinedOutput()
		deps := strings.Fields(string(out))
		if err != nil || !slices.Contains(deps, "github.com/whorl-agent/whorl/"+pkg) {
			t.Fatalf("%s: %v\n%s", list, err, out)
		}
		for _, dep := range deps {
			if slices.ContainsFunc(heavy, func(prefix string) bool { return strings.HasPrefix(dep, prefix) }) {
				t.Errorf("%s depends on %s", pkg, dep)
			}
		}
	}
}
