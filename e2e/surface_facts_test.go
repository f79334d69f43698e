package e2e

import (
	"maps"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// factsAndMetrics lists those of two machines, made of fixtures and the corpus, that
// between them have one of everything.
func factsAndMetrics(t *testing.T) (lines []string) {
	m := wellEquipped(t)
	serveDRA(m, "crashed")()
	a := &agent{m.background("agent", "-root", m.path("root")).logs("agent ready"), m.client()}
	m.whorl(0, "rollout", "apply", m.write("p.hcl", `package "p" { version = "1.0.0" }`))
	facts := a.expect("package.p.state=complete", "imex.ready=true", "daemon.imex.state=running").Attributes
	for _, match := range regexp.MustCompile(`# TYPE (whorl_\w+)`).FindAllStringSubmatch(m.request("GET", "/metrics"), -1) {
		lines = append(lines, "metric "+match[1])
	}

	maps.Copy(facts, nomadFacts(t))
	maps.Copy(facts, nfdAndGFDFacts(t))
	m = hybridWithMIG(t)
	maps.Copy(facts, decoded[client.Node](m.whorl(0, "fingerprint", "-json", "-root", m.path("root"))).Attributes)
	// Links but lo and ib0 are those of the machine that runs the test.
	link, fixedLink, laterGPU := regexp.MustCompile(`network\.link\.`), regexp.MustCompile(`\.link\.(lo|ib0)\.`), regexp.MustCompile(`gpu\.[1-9]`)
	for key := range facts {
		if link.MatchString(key) == fixedLink.MatchString(key) && !laterGPU.MatchString(key) {
			lines = append(lines, "fact "+key)
		}
	}
	// No fixture can give a kernel Landlock, so without it that line goes unchecked.
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); errno != 0 {
		lines = append(lines, "fact kernel.landlock")
	}
	return lines
}

func wellEquipped(t *testing.T) *machine {
	m := newMachine(t)
	m.install("bridge")
	m.write("net.d/a.conflist", `{"cniVersion": "1.0.0", "cniVersions": ["1.0.0"], "name": "a",
		"plugins": [{"type": "bridge"}, {"type": "multus", "delegates": [{"type": "absent"}]}]}`)
	m.fakeSMI("gb200.xml")
	m.withIMEXStandIn()
	m.configure(`name = "solo", fleet { allow_rollouts = true }, dra { kubelet_dir = "$DIR/kubelet" }, publish "file" { path = "$DIR/facts" }
		check "a" { command = ["/bin/sh", "-c", "echo value; exit 1"] }
		kernel { options = ["HZ"] }, block { devices = ["*"] }
		metrics { facts = ["kernel.name"], numbers = ["gpu.count"] }
		rules { a = 1 }, condition "C" { require = false }
		client { network_interface = "lo", node_class = "c", meta { a = 1 }, host_network "a" { interface = "lo" } }`)
	const gpu, rdma, link = "sys/bus/pci/devices/0000:29:00.0/", "sys/class/infiniband/mlx5_0/", "sys/class/net/ib0/"
	const usb, disk = "sys/bus/usb/devices/1-1/", "sys/block/nvme0n1/"
	m.fillRoot(map[string]string{
		"proc/cpuinfo": corpusFile(t, "cpuinfo/x86-xeon-2-socket"), "etc/os-release": corpusFile(t, "os-release/rhel-9"),
		"proc/meminfo": "MemTotal: 1 kB", "proc/self/mountinfo": "1 0 8:1 / / rw - ext4 /dev/sda1 rw",
		"sys/class/dmi/id/sys_vendor": "Amazon EC2", "sys/class/dmi/id/product_name": "p5.48xlarge",
		"sys/devices/system/node/online": "0", "sys/devices/system/node/node0/cpulist": "0-31", "sys/fs/cgroup/cgroup.controllers": "cpu",
		gpu + "vendor": "0x10de", gpu + "class": "0x030200", gpu + "device": "0x2941", gpu + "numa_node": "0",
		"dev/nvidia-caps-imex-channels/channel0": "",

		rdma + "fw_ver": "28.39.1002", rdma + "node_guid": "0001:0002:0003:0004", rdma + "device/numa_node": "0", rdma + "device/net/ib0/mtu": "",
		rdma + "ports/1/state": "4: ACTIVE", rdma + "ports/1/link_layer": "InfiniBand", rdma + "ports/1/rate": "400 Gb/sec (4X NDR)",
		link + "operstate": "up", link + "mtu": "4092", link + "speed": "400000", link + "address": "02:00:00:00:00:01", link + "uevent": "DEVTYPE=bond",

		gpu + "sriov_totalvfs": "16", gpu + "sriov_numvfs": "0", "sys/class/iommu/dmar0/uevent": "",
		"proc/modules": "nvidia 1 0 - Live 0x0", "usr/src/linux/.config": "CONFIG_HZ=250", "sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages": "8",
		usb + "idVendor": "1a6e", usb + "idProduct": "089a", usb + "bDeviceClass": "fe",
		disk + "device/model": "a", disk + "size": "8", disk + "queue/rotational": "0", disk + "queue/dax": "0", disk + "queue/zoned": "none",
	})
	testenv.Must(t, os.Symlink("mlx5_core", m.path("root/"+rdma+"device/driver")))
	return m
}

func hybridWithMIG(t *testing.T) *machine {
	m := newMachine(t)
	m.fakeSMI("a100-80gb-mig.xml")
	const cpu = "sys/devices/system/cpu/"
	m.fillRoot(map[string]string{
		"proc/cpuinfo": corpusFile(t, "cpuinfo/arm64-gb10"), "dev/nvidiactl": "", cpu + "online": "0-1",
		"dev/kmsg": "3,1,1,-;NVRM: Xid (PCI:0000:01:00): 79, a test\n",

		cpu + "cpu0/cpu_capacity": "512", cpu + "cpu0/cpufreq/cpuinfo_max_freq": "2000000",
		cpu + "cpu1/cpu_capacity": "1024", cpu + "cpu1/cpufreq/cpuinfo_max_freq": "3000000",
	})
	return m
}

// nfdAndGFDFacts has one of each form. The names inside them are NFD's and GFD's, and other tests check those.
func nfdAndGFDFacts(t *testing.T) map[string]string {
	m := hybridWithMIG(t)
	m.write("rule.yaml", `{apiVersion: nfd.k8s-sigs.io/v1alpha1, kind: NodeFeatureRule, metadata: {name: a}, spec: {rules: [{name: a,
  labels: {example/a: b}, annotations: {example/a: b}, extendedResources: {example/a: "1"}, taints: [{key: example/a, effect: NoSchedule}]}]}}`)
	m.configure(`nfd { rule_files = ["$DIR/rule.yaml"], taints = true }, gfd {}`)
	facts := decoded[client.Node](m.whorl(0, "fingerprint", "-json", "-root", m.path("root"), "-config", m.path("whorl.d"))).Attributes
	maps.DeleteFunc(facts, func(key, _ string) bool {
		return !strings.Contains(key, ".example/a.") && key != "gfd.label.nvidia.com/gpu.count.value"
	})
	return facts
}

func corpusFile(t *testing.T, name string) string {
	return testenv.Read(t, testenv.Shared(t, "corpus", name))
}

func (m *machine) fillRoot(contents map[string]string) {
	for name, content := range contents {
		m.write("root/"+name, content)
	}
}

func (m *machine) fakeSMI(capture string) {
	m.script("tools/nvidia-smi", `case $1 in
		-q) /bin/cat `+testenv.Shared(m.t, "corpus", "nvidia-smi", capture)+` ;;
		--query-gpu*) echo '00000000:29:00.0, 10.0' ;;
		esac`)
	m.env = []string{"PATH=" + m.path("tools")}
}
