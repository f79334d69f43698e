package cni

import (
	"errors"
	"fmt"
	"io"
	"os"
	"testing"

	gocni "github.com/containerd/go-cni"
	"github.com/containernetworking/cni/libcni"
	"github.com/cri-o/ocicni/pkg/ocicni"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/testenv"
	"github.com/whorl-agent/whorl/internal/testenv/cnidir"
)

const (
	generatedDirs = 2000
	ownNetns      = "/proc/self/ns/net"
)

// startPod is a runtime. It returns its default network, and why it is not ready or could not start a pod.
type startPod func(conf, bin string) (network string, err error)

func TestAgreesWithContainerd(t *testing.T) {
	agreeWithRuntime(t, containerd, func(conf, bin string) (string, error) {
		runtime, err := gocni.New(gocni.WithPluginConfDir(conf), gocni.WithPluginDir([]string{bin}), gocni.WithPluginMaxConfNum(1))
		testenv.Must(t, err)
		if err := runtime.Load(gocni.WithDefaultConf); err != nil {
			return "", err
		}
		_, err = runtime.Setup(t.Context(), "pod", ownNetns)
		return runtime.GetConfig().Networks[0].Config.Name, errors.Join(runtime.Status(), err)
	})
}

func TestAgreesWithCRIO(t *testing.T) {
	agreeWithRuntime(t, crio, func(conf, bin string) (string, error) {
		logrus.SetOutput(io.Discard)
		runtime, err := ocicni.InitCNINoInotify("", conf, "", bin)
		testenv.Must(t, err)
		defer func() { testenv.Must(t, runtime.Shutdown()) }()
		_, err = runtime.SetUpPod(ocicni.PodNetwork{Name: "pod", Namespace: "default", ID: "pod", NetNS: ownNetns})
		return runtime.GetDefaultNetworkName(), errors.Join(runtime.Status(), err)
	})
}

func agreeWithRuntime(t *testing.T, runtime string, start startPod) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	m.runtime = runtime
	cnidir.Plugins(t, m.bin)
	libcni.CacheDir = mountTmpfs(t, t.TempDir()) // this process runs no other test
	outcomes := map[string]int{}
	for seed := range uint64(generatedDirs) {
		contents := cnidir.Generate(seed)
		dir := testenv.Tree(t, contents)
		m.cfg.Client.CNIConfigDirs = []string{dir}
		facts := m.run().Facts
		network, err := start(dir, m.bin)
		if facts["cni.default_network"] != network || facts["cni.ready"] != fmt.Sprint(err == nil) {
			t.Fatalf("seed %d: %q\n%s has network %q and error %v\nwhorl has network %q, ready %q and reason %q",
				seed, contents, runtime, network, err, facts["cni.default_network"], facts["cni.ready"], facts["cni.reason"])
		}
		outcomes[fmt.Sprintf("network %t, ready %t", network != "", err == nil)]++
		testenv.Must(t, os.RemoveAll(dir))
	}
	t.Log(outcomes)
	for _, outcome := range []string{"network true, ready true", "network true, ready false", "network false, ready false"} {
		if outcomes[outcome] < generatedDirs/25 {
			t.Errorf("the generator gives too few of %q: %v", outcome, outcomes)
		}
	}
}

// mountTmpfs is for use inside testenv.Isolate.
func mountTmpfs(t *testing.T, dir string) string {
	testenv.Must(t, unix.Mount("scratch", dir, "tmpfs", 0, ""))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}
