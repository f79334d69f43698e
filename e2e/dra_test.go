package e2e

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// serveDRA stands in for one instance of gpu.example.com, and returns its crash.
// The fingerprinter's own tests use Kubernetes' library, which is slow to build.
func serveDRA(m *machine, uid string) (crash func()) {
	endpoint := "/plugins/gpu.example.com/dra-" + uid + ".sock"
	var info []byte
	for i, text := range []string{"DRAPlugin", "gpu.example.com", "/var/lib/kubelet" + endpoint, "v1.DRAPlugin"} {
		info = protowire.AppendString(protowire.AppendTag(info, protowire.Number(i+1), protowire.BytesType), text)
	}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var reply emptypb.Empty
		if method, _ := grpc.MethodFromServerStream(stream); method == "/pluginregistration.Registration/GetInfo" {
			reply.ProtoReflect().SetUnknown(info)
		}
		return stream.SendMsg(&reply)
	}))
	m.t.Cleanup(server.Stop)
	for _, name := range []string{"kubelet" + endpoint, "kubelet/plugins_registry/gpu.example.com-" + uid + "-reg.sock"} {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: m.path("s"), Net: "unix"}) // the final path may be too long
		testenv.Must(m.t, err)
		listener.SetUnlinkOnClose(false)
		go func() { _ = server.Serve(listener) }()
		testenv.Must(m.t, os.MkdirAll(filepath.Dir(m.path(name)), 0o755))
		m.rename("s", name)
	}
	return server.Stop
}

func TestDRADriverThroughARollingUpdate(t *testing.T) {
	t.Parallel()
	const driver = "dra.driver.gpu.example.com."
	m := watched(t)
	m.configure(`dra { kubelet_dir = "$DIR/kubelet" }`)
	probe := func(status int, uid string) {
		t.Helper()
		m.whorl(status, "health", "-dra-driver", "gpu.example.com", "-seamless-upgrades", "-instance-id", uid)
	}
	a := m.start()
	a.expectState("dra", client.StateAbsent, "")

	crashOld := serveDRA(m, "old")
	a.expect(driver+"healthy=true", driver+"instances=1")
	probe(0, "old")
	probe(1, "new")

	crashNew := serveDRA(m, "new")
	a.expect(driver + "instances=2")
	crashOld()
	probe(1, "old")
	probe(0, "new")

	crashNew() // no file changes, so only the recheck can notice
	a.expect(driver+"healthy=false", driver+"instances=0", driver+"reason~left behind")

	m.remove("kubelet")
	a.expect("!dra.")
}
