package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const (
	debianCNIPlugins = "/usr/lib/cni"
	// builtCNIVariable is set by scripts/with-tools.
	builtCNIVariable = "WHORL_TEST_CNI_PATH"
)

// Program returns the path of a program on PATH, or skips.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Skip(t, name+" is not installed; "+howToGet(filepath.Base(name)))
	}
	return path
}

// NeedTapLinks skips a test whose user may not make them.
func NeedTapLinks(t testing.TB) {
	t.Helper()
	tun, err := os.OpenFile("/dev/net/tun", os.O_RDWR, 0)
	if err != nil {
		Skip(t, "cannot make a tap link ("+err.Error()+"); run the tests as root, with the tun module")
	}
	Must(t, tun.Close())
}

func howToGet(program string) string {
	const debian = "install it (Debian's package is "
	switch program {
	case "nfpm":
		return `"make test" downloads and builds it`
	case "etcd", "etcdctl", "helm", "kube-apiserver", "kube-scheduler", "nomad":
		return `with micromamba on PATH, "make test" downloads it from conda-forge`
	case "bsdtar":
		return debian + "libarchive-tools)"
	case "groff":
		return debian + "groff-base)"
	case "prometheus", "promtool":
		return debian + "prometheus)"
	case "ip":
		return debian + "iproute2)"
	case "depmod":
		return debian + "kmod)"
	case "qemu-system-x86_64":
		return debian + "qemu-system-x86)"
	case "qemu-system-aarch64":
		return debian + "qemu-system-arm)"
	case "setpriv", "unshare":
		return debian + "util-linux)"
	case "systemd-sysusers":
		return debian + "systemd)"
	default:
		return "install it with the system's package manager"
	}
}

// CNIPlugins returns a directory of real CNI plugins, or skips. They are Debian's
// where it has installed them, and otherwise the ones that "make test" builds.
func CNIPlugins(t testing.TB) string {
	t.Helper()
	if hasCNIPlugins(debianCNIPlugins) {
		return debianCNIPlugins
	}
	return BuiltCNIPlugins(t)
}

// DebianCNIPlugins returns the directory of Debian's CNI plugins, or skips.
func DebianCNIPlugins(t testing.TB) string {
	t.Helper()
	if !hasCNIPlugins(debianCNIPlugins) {
		Skip(t, "Debian's CNI plugins are not installed; install the package containernetworking-plugins")
	}
	return debianCNIPlugins
}

// BuiltCNIPlugins returns the directory of the CNI plugins that "make test" builds, or skips.
func BuiltCNIPlugins(t testing.TB) string {
	t.Helper()
	dir := os.Getenv(builtCNIVariable)
	if dir == "" || !hasCNIPlugins(dir) {
		Skip(t, `the CNI reference plugins are not built; "make test" downloads and builds them`)
	}
	return dir
}

func hasCNIPlugins(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "bridge"))
	return err == nil
}

// NomadConfig returns the file that keeps a Nomad agent from contacting anything.
func NomadConfig() string { return filepath.Join(Repo(), "scripts", "nomad-quiet.hcl") }
