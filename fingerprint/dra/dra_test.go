package dra

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const leftBehind = "no instance is running, and its sockets were left behind"

func TestAbsentWithoutSockets(t *testing.T) {
	for _, tree := range []map[string]string{nil, {"plugins_registry/notes.sock": "text", "plugins_registry/directory/x": ""}} {
		dir := testenv.Tree(t, tree)
		source := newKubelet("/", dir)
		got, err := source.Fingerprint(t.Context())
		testenv.Must(t, err)
		if diff := cmp.Diff(fingerprint.Result{}, got); diff != "" {
			t.Error(diff)
		}
		// Watching plugins/ too would make each check set off the next.
		if diff := cmp.Diff([]string{dir + "/plugins_registry"}, source.Watch().Paths); diff != "" {
			t.Error(diff)
		}
	}
}

func TestPlainNames(t *testing.T) {
	for api, without := range map[string]kubeletplugin.Option{"v1": kubeletplugin.NodeV1beta1(false), "v1beta1": kubeletplugin.NodeV1(false)} {
		t.Run(api, func(t *testing.T) {
			n := newNode(t)
			driver := n.start(plugin{}, gpu, "", without)
			n.expect(healthy(gpu, "1"))
			n.check(gpu, "", "")
			n.check(gpu, oldUID, "give no UID")
			driver.Stop()
			n.check(gpu, "", "has no socket")
		})
	}
}

func TestRollingUpdate(t *testing.T) {
	for name, c := range map[string]struct {
		driver, filePrefix string
		options            []kubeletplugin.Option
	}{
		"uid":             {gpu, gpu + "-" + oldUID, nil},
		"first fallback":  {strings.Repeat("a", 40), strings.Repeat("a", 40) + "-", crashing()},
		"second fallback": {strings.Repeat("a", 63), "dra-", crashing()},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			old := n.start(plugin{}, c.driver, oldUID, c.options...)
			sockets, err := n.registrationSockets()
			testenv.Must(t, err)
			if file := filepath.Base(sockets[0]); !strings.HasPrefix(file, c.filePrefix) || strings.Contains(file, oldUID) != (name == "uid") {
				t.Fatalf("the library chose %s", file)
			}
			n.expect(healthy(c.driver, "1"))
			n.check(c.driver, oldUID, "")
			n.check(c.driver, newUID, "has no socket")
			n.check(c.driver, "", "give its pod's UID")

			successor := n.start(plugin{}, c.driver, newUID, crashing()...)
			n.expect(healthy(c.driver, "2"))

			old.Stop()
			n.expect(healthy(c.driver, "1"))
			n.check(c.driver, oldUID, "socket")
			n.check(c.driver, newUID, "")

			successor.Stop()
			n.expect(unhealthy(c.driver, "0", leftBehind))
			n.check(c.driver, newUID, "nothing listens")
		})
	}
}

func TestFailingInstance(t *testing.T) {
	n := newNode(t)
	var calls atomic.Int32
	n.start(plugin{prepare: func(context.Context) error { return fmt.Errorf("\x1b[2Jattempt %d", calls.Add(1)) }}, gpu, newUID)
	const fault = "$DIR/plugins/" + gpu + "/dra-" + newUID + ".sock: NodePrepareResources failed with code Unknown"
	n.expect(unhealthy(gpu, "1", fault))
	n.expect(unhealthy(gpu, "1", fault))

	neighbour := n.start(plugin{}, gpu, "")
	n.expect(healthy(gpu, "2"), "an instance of "+gpu+" fails: "+fault)
	n.check(gpu, newUID, `\x1b[2Jattempt 4`)
	n.check(gpu, "", "")

	neighbour.SetGetInfoError(errors.New("not yet"))
	n.check(gpu, "", "not yet")
}

func TestMissingServiceSocket(t *testing.T) {
	n := newNode(t)
	n.start(plugin{}, gpu, "", kubeletplugin.DRAService(false))
	n.expect(unhealthy(gpu, "1", "$DIR/plugins/"+gpu+"/dra.sock: the socket is missing"))
	n.check(gpu, "", "dra.sock: the socket is missing")
}

func TestNameAndEndpointComeFromGetInfo(t *testing.T) {
	n := newNode(t)
	n.start(plugin{}, gpu, "", kubeletplugin.RegistrarSocketFilename("other-reg.sock"), kubeletplugin.PluginSocket("own.sock"))
	n.expect(healthy(gpu, "1"))
	n.check("other", "", "belongs to the driver "+gpu)
}

func TestKubeletDirectoryMountedElsewhere(t *testing.T) {
	for name, directory := range map[string]string{"short": "host", "over 107 bytes": strings.Repeat("x", 120)} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.start(plugin{}, gpu, "")
			moved := filepath.Join(newNode(t).dir, directory)
			testenv.Must(t, os.Rename(n.dir, moved))
			n.dir = moved
			n.expect(healthy(gpu, "1"))
			n.check(gpu, "", "")
		})
	}
}

func TestEndpointElsewhereUnderRoot(t *testing.T) {
	n := newNode(t)
	n.start(plugin{}, gpu, "", kubeletplugin.RegistrationService(false))
	n.root, n.dir = n.dir, n.dir+"/var/lib/kubelet"
	testenv.Must(t, os.Rename(n.root+"/plugins/"+gpu, n.root+"/run"))
	n.register(gpu+"-reg.sock", &registerapi.PluginInfo{
		Type: registerapi.DRAPlugin, Name: gpu, Endpoint: "/run/dra.sock", SupportedVersions: []string{"v1.DRAPlugin"},
	})
	n.expect(healthy(gpu, "1"))
	n.check(gpu, "", "")
}

func TestOtherPluginsAndOddReplies(t *testing.T) {
	n := newNode(t)
	n.register("csi-reg.sock", &registerapi.PluginInfo{Type: registerapi.CSIPlugin, Name: "csi"})
	testenv.Must(t, n.listen("plugins_registry/dead-csi-reg.sock").Close())
	testenv.Must(t, n.listen("plugins/dead-csi/csi.sock").Close())
	n.listen("plugins_registry/.hidden.sock")
	n.register("a.sock", &registerapi.PluginInfo{Type: registerapi.DRAPlugin, Name: "two\nlines"})
	n.register("b.sock", &registerapi.PluginInfo{Type: registerapi.DRAPlugin, Name: "b", SupportedVersions: []string{"1.0.0"}})
	n.register("c.sock", &registerapi.PluginInfo{Type: registerapi.DRAPlugin, Name: "c", Endpoint: "dra.sock"})
	n.register("d.sock", &registerapi.PluginInfo{Type: registerapi.DRAPlugin, Name: "d", SupportedVersions: []string{"v1.DRAPlugin"}})
	n.expect(slices.Concat(
		unhealthy("b", "1", "$DIR/plugins_registry/b.sock: offers neither v1.DRAPlugin nor v1beta1.DRAPlugin"),
		unhealthy("c", "1", `$DIR/plugins_registry/c.sock: the endpoint "dra.sock" is not an absolute path`),
		unhealthy("d", "1", "$DIR/plugins_registry/d.sock: NodePrepareResources failed with code Unimplemented"),
	), `$DIR/plugins_registry/a.sock: "two\nlines" is not a DRA driver's name`)
	n.check("csi", "", "another type")
	n.check("../x", "", "not a DRA driver's name")
	n.check(gpu, "a/b", "not a pod's UID")
}

func TestTheLimitOnAReply(t *testing.T) {
	n := newNode(t)
	n.start(plugin{}, gpu, "", kubeletplugin.RegistrationService(false))
	for file, padding := range map[string]int{gpu + "-reg.sock": 63 << 10, "large-reg.sock": 64 << 10} {
		n.register(file, &registerapi.PluginInfo{
			Type: registerapi.DRAPlugin, Name: gpu, Endpoint: filepath.Join(n.dir, "plugins", gpu, "dra.sock"),
			SupportedVersions: []string{"v1.DRAPlugin", strings.Repeat("x", padding)},
		})
	}
	n.expect(healthy(gpu, "1"), "$DIR/plugins_registry/large-reg.sock: GetInfo failed with code ResourceExhausted")
}

func TestHungDrivers(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.timeout = callTimeout
	n.start(plugin{prepare: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}, "stuck", "")
	n.listen("plugins_registry/stopped-reg.sock")
	n.listen("plugins/stopped/dra.sock")
	n.listen("plugins_registry/unknown.sock")
	n.start(plugin{}, gpu, "")
	n.expect(slices.Concat(
		healthy(gpu, "1"),
		unhealthy("stopped", "0", "$DIR/plugins_registry/stopped-reg.sock: GetInfo gave no answer in time"),
		unhealthy("stuck", "1", "$DIR/plugins/stuck/dra.sock: NodePrepareResources gave no answer in time"),
	), "$DIR/plugins_registry/unknown.sock: GetInfo gave no answer in time")
}

func TestDriversAreAskedAtOnce(t *testing.T) {
	n := newNode(t)
	var asked sync.WaitGroup
	var want []string
	for _, name := range []string{"a", "b", "c"} {
		asked.Add(1)
		n.start(plugin{prepare: func(context.Context) error { asked.Done(); asked.Wait(); return nil }}, name, "")
		want = append(want, healthy(name, "1")...)
	}
	n.expect(want)
}

func TestAnInterruptedRunSaysNothingOfDrivers(t *testing.T) {
	n := newNode(t)
	n.listen("plugins_registry/stopped-reg.sock")
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(0, cancel)
	if result, err := n.Fingerprint(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, %v", result, err)
	}
}
