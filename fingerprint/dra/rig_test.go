package dra

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/testenv"
	"github.com/whorl-agent/whorl/internal/unixsock"
)

const (
	gpu    = "gpu.example.com"
	oldUID = "11111111-1111-4111-8111-111111111111"
	newUID = "22222222-2222-4222-8222-222222222222"
)

// node is a kubelet's directory, with drivers served by Kubernetes' own library.
type node struct {
	kubelet
	t *testing.T
}

func newNode(t *testing.T) *node {
	// The library chooses names by length, so this is about as long as /var/lib/kubelet.
	dir, err := os.MkdirTemp("/tmp", "k")
	testenv.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	n := &node{kubelet{dir: dir, root: "/", timeout: testenv.WaitTimeout}, t}
	testenv.Must(t, os.Mkdir(n.registry(), 0o755))
	return n
}

// plugin is the driver behind the library. Its zero value is healthy.
type plugin struct {
	kubeletplugin.DRAPlugin
	prepare func(context.Context) error
}

func (p plugin) PrepareResourceClaims(ctx context.Context, _ []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	if p.prepare == nil {
		return nil, nil
	}
	return nil, p.prepare(ctx)
}

func (plugin) HandleError(context.Context, error, string) {}

func (n *node) start(p plugin, driver, uid string, options ...kubeletplugin.Option) *kubeletplugin.Helper {
	n.t.Helper()
	data := filepath.Join(n.dir, "plugins", driver)
	testenv.Must(n.t, os.MkdirAll(data, 0o755))
	helper, err := kubeletplugin.Start(n.t.Context(), p, append([]kubeletplugin.Option{
		kubeletplugin.DriverName(driver),
		kubeletplugin.RollingUpdate(types.UID(uid)),
		kubeletplugin.KubeClient(&kubernetes.Clientset{}), // no claims, so no requests
		kubeletplugin.RegistrarDirectoryPath(n.registry()),
		kubeletplugin.PluginDataDirectoryPath(data),
	}, options...)...)
	testenv.Must(n.t, err)
	n.t.Cleanup(helper.Stop)
	return helper
}

// crashing makes Stop leave the sockets behind. It also allows paths of any length.
func crashing() []kubeletplugin.Option {
	listen := func(_ context.Context, path string) (net.Listener, error) { return unixsock.Listen(path, 0o700) }
	return []kubeletplugin.Option{kubeletplugin.RegistrarListener(listen), kubeletplugin.PluginListener(listen)}
}

// listen makes a socket that answers nothing, like a stopped process's.
func (n *node) listen(name string) net.Listener {
	path := filepath.Join(n.dir, name)
	testenv.Must(n.t, os.MkdirAll(filepath.Dir(path), 0o755))
	listener, err := unixsock.Listen(path, 0o700)
	testenv.Must(n.t, err)
	n.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

type registrar struct {
	registerapi.UnimplementedRegistrationServer
	info *registerapi.PluginInfo
}

func (r registrar) GetInfo(context.Context, *registerapi.InfoRequest) (*registerapi.PluginInfo, error) {
	return r.info, nil
}

// register serves a reply that the library would not give.
func (n *node) register(file string, info *registerapi.PluginInfo) {
	server, listener := grpc.NewServer(), n.listen("plugins_registry/"+file)
	registerapi.RegisterRegistrationServer(server, registrar{info: info})
	go func() { _ = server.Serve(listener) }()
	n.t.Cleanup(server.Stop)
}

// expect compares a whole result. Facts are "key=value" without "dra.driver.", and
// $DIR stands for the kubelet's directory.
func (n *node) expect(facts []string, warnings ...string) {
	n.t.Helper()
	want := fingerprint.Result{Facts: map[string]string{}, RecheckAfter: recheckInterval}
	for _, fact := range facts {
		key, value, _ := strings.Cut(strings.ReplaceAll(fact, "$DIR", n.dir), "=")
		want.Facts["dra.driver."+key] = value
	}
	for _, warning := range warnings {
		want.Warnings = append(want.Warnings, strings.ReplaceAll(warning, "$DIR", n.dir))
		if strings.HasPrefix(warning, "$DIR") { // a socket that names no driver
			want.Unknown = []string{"dra.driver."}
		}
	}
	got, err := n.Fingerprint(n.t.Context())
	testenv.Must(n.t, err)
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		n.t.Fatalf("-want +got:\n%s", diff)
	}
}

func healthy(driver, instances string) []string {
	return []string{driver + ".healthy=true", driver + ".instances=" + instances}
}

func unhealthy(driver, instances, reason string) []string {
	return []string{driver + ".healthy=false", driver + ".instances=" + instances, driver + ".reason=" + reason}
}

// check wants an error that holds cause, or none if that is empty.
func (n *node) check(driver, uid, cause string) {
	n.t.Helper()
	err := newKubelet("/", n.dir).CheckDriver(n.t.Context(), driver, uid)
	if (err == nil) != (cause == "") || err != nil && !strings.Contains(err.Error(), cause) {
		n.t.Fatalf("Check(%q, %q) = %v, want %q", driver, uid, err, cause)
	}
}
