package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const exampleConditions = "../examples/conditions"

func TestExampleConditionsLoadWithNoWarning(t *testing.T) {
	t.Parallel()
	files, _ := filepath.Glob(exampleConditions + "/*.hcl")
	m, guide := newMachine(t), testenv.Read(t, conditionsGuide)
	for _, path := range append(files, exampleConditions) {
		if warnings := m.spawn("validate", path).exits(0).stderr.String(); warnings != "" {
			t.Errorf("%s: %s", path, warnings)
		}
		if !strings.Contains(guide, "(../"+path+")") {
			t.Errorf("the guide does not link to %s", path)
		}
	}
}

func TestExampleConditionsOnAHost(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	s := newExampleScenario(t, "/")
	s.replaceKernelLog()
	for _, dir := range []string{"/mnt", "/run", "/sys/bus/pci/devices", "/sys/class"} {
		testenv.Must(t, unix.Mount("scratch", dir, "tmpfs", 0, ""))
	}
	s.run()
}

func TestExampleConditionsUnderARoot(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	s := newExampleScenario(t, "root")
	s.mountTmpfs("root", "1m")
	s.mount("/proc", "tmpfs", 0, "") // so that the mount table can be written while the root is read-only
	s.fillRoot(map[string]string{"dev/null": ""})
	testenv.Must(t, unix.Mkfifo(s.at("/dev/kmsg"), 0o600))
	s.run()
}

// replaceKernelLog puts a FIFO over /dev/kmsg, in the test's own mount namespace.
func (m *machine) replaceKernelLog() {
	testenv.Must(m.t, unix.Mkfifo(m.path("kmsg"), 0o600))
	testenv.Must(m.t, unix.Mount(m.path("kmsg"), "/dev/kmsg", "", unix.MS_BIND, ""))
}

// exampleScenario is a machine with every example, which it breaks and repairs in turn.
type exampleScenario struct {
	*machine
	root    string
	agent   *agent
	runtime net.Listener
	// untripped are the conditions that have not failed yet.
	untripped []string
}

func newExampleScenario(t *testing.T, root string) *exampleScenario {
	s := &exampleScenario{machine: withTwoGPUs(t), root: root}
	s.write("whorl.d/10-watch.hcl", gpuWatching)
	// The machine's directory must stay writable while / is read-only.
	testenv.Must(t, unix.Mount(s.dir, s.dir, "", unix.MS_BIND, ""))
	t.Cleanup(func() { testenv.Must(t, unix.Unmount(s.dir, unix.MNT_DETACH)) })
	if root != "/" {
		s.root = s.path(root)
	}
	return s
}

// at is where the agent finds one of the host's paths.
func (s *exampleScenario) at(path string) string { return filepath.Join(s.root, path) }

func (s *exampleScenario) put(path, content string) { testenv.Write(s.t, s.at(path), content) }

func (s *exampleScenario) mount(path, kind string, flags uintptr, options string) {
	s.t.Helper()
	testenv.Must(s.t, os.MkdirAll(s.at(path), 0o755))
	testenv.Must(s.t, unix.Mount("scratch", s.at(path), kind, flags, options))
}

// copyMountTable gives a root the table that its host would have.
func (s *exampleScenario) copyMountTable() {
	if s.root == "/" {
		return
	}
	var table strings.Builder
	for line := range strings.Lines(testenv.Read(s.t, "/proc/self/mountinfo")) {
		if fields := strings.Fields(line); strings.HasPrefix(fields[4], s.root) {
			fields[4] = filepath.Join("/", strings.TrimPrefix(fields[4], s.root))
			fmt.Fprintln(&table, strings.Join(fields, " "))
		}
	}
	s.put("/proc/1/mountinfo", table.String())
}

func (s *exampleScenario) port(device, layer, state string) {
	s.put("/sys/class/infiniband/"+device+"/ports/1/link_layer", layer)
	s.put("/sys/class/infiniband/"+device+"/ports/1/state", state)
}

func (s *exampleScenario) listen() {
	testenv.Must(s.t, os.MkdirAll(s.at("/run/containerd"), 0o755))
	var err error
	s.runtime, err = net.Listen("unix", s.at("/run/containerd/containerd.sock"))
	testenv.Must(s.t, err)
}

// failing reloads, and waits until only these conditions fail. Each is "Name~part of its reason".
func (s *exampleScenario) failing(conditions ...string) {
	s.t.Helper()
	s.copyMountTable()
	s.agent.reload()
	want := []string{fmt.Sprint("conditions.failing=", len(conditions))}
	for _, condition := range conditions {
		name, reason, _ := strings.Cut(condition, "~")
		want = append(want, "condition."+name+".state=failing", "condition."+name+".reason~"+reason)
		s.untripped = slices.DeleteFunc(s.untripped, func(other string) bool { return other == name })
	}
	node := s.agent.expect(want...)
	if warnings := slices.Concat(node.Fingerprinters["rule"].Warnings, node.Fingerprinters["condition"].Warnings); len(warnings) > 0 {
		s.t.Errorf("warnings: %q", warnings)
	}
}

func (s *exampleScenario) run() {
	examples, err := filepath.Abs(exampleConditions)
	testenv.Must(s.t, err)
	s.install("bridge")
	s.write("net.d/a.conflist", conflist("a", "bridge"))
	s.mount("/var", "tmpfs", 0, "size=1m")
	s.mount("/mnt/shared", "tmpfs", 0, "")
	s.listen()
	s.rename("tools", "no-tools")
	s.agent = &agent{s.background("agent", "-root", s.root, "-config", examples).logs("agent ready"), s.client()}

	described, err := s.agent.api.Conditions(s.t.Context())
	testenv.Must(s.t, err)
	noTimers, allPass := `check "nfs" { timeout = "1s" }`+"\n", []string{}
	for _, c := range described.Conditions {
		if c.Action != "report" {
			s.t.Errorf("%s has the action %s", c.Name, c.Action)
		}
		noTimers += fmt.Sprintf("condition %q { fail_after = \"0s\", pass_after = \"0s\" }\n", c.Name)
		s.untripped, allPass = append(s.untripped, c.Name), append(allPass, "condition."+c.Name+".state=passing")
	}
	s.write("whorl.d/40-timers.hcl", noTimers)

	s.absentHardware()
	s.failing()
	s.agent.expect(allPass...)
	for _, step := range []func(){s.gpus, s.fabric, s.networks, s.infiniband, s.disks, s.containerRuntime, s.kernelFaults, s.deadMount} {
		step()
		s.failing()
		s.agent.expect(allPass...)
	}
	if len(s.untripped) > 0 {
		s.t.Errorf("never tripped: %v", s.untripped)
	}
}

// absentHardware leaves the machine with two GPUs and two InfiniBand ports.
func (s *exampleScenario) absentHardware() {
	s.failing()
	s.agent.expect("!condition.GPUs", "!condition.NVLink", "!condition.InfiniBand")
	s.configure(`client { meta { gpus = 2, infiniband_ports = 2 } }`)
	s.failing("GPUsPresent~0 of 2 GPUs", "GPUsHealthy~missing", "InfiniBandPortsActive~0 of 2")
	s.configure("")

	s.rename("no-tools", "tools")
	for _, pci := range []string{"0000:01:00.0", "0000:02:00.0"} {
		s.put("/sys/bus/pci/devices/"+pci+"/vendor", "0x10de")
		s.put("/sys/bus/pci/devices/"+pci+"/class", "0x030200")
	}
	s.port("mlx5_0", "InfiniBand", "4: ACTIVE")
	s.port("mlx5_1", "InfiniBand", "4: ACTIVE")
	s.port("mlx5_2", "Ethernet", "1: DOWN")
}

func (s *exampleScenario) log(lines ...string) {
	testenv.Must(s.t, os.WriteFile(s.at("/dev/kmsg"), []byte(strings.Join(lines, "\n")+"\n"), 0))
}

func (s *exampleScenario) gpus() {
	s.gpusAnswer(gpuInOrder, "<product_name>GPU is lost</product_name>")
	s.failing("GPUsPresent~1 of 2 GPUs are usable", "GPUsHealthy~gpu.healthy is false")
	s.gpusAnswer(gpuInOrder, gpuInOrder)
	s.log("NVRM: Xid (PCI:0000:02:00): 79, a test")
	s.failing("GPUsHealthy~gpu.healthy is false")
	s.whorl(0, "explain").prints("gpu.1.health = failed", "Xid 79", `reset the GPU and run "whorl clear gpu.1"`)
	s.whorl(0, "clear", "gpu.1")
}

func (s *exampleScenario) fabric() {
	s.gpusAnswer(gpuInOrder, strings.Replace(gpuInOrder, "Completed", "In Progress", 1))
	s.failing("NVLinkFabricJoined~in_progress")
	s.gpusAnswer(gpuInOrder, strings.Replace(gpuInOrder, "Healthy", "Unhealthy", 1))
	s.failing("NVLinkFabricHealthy~is unhealthy")
	s.gpusAnswer(gpuInOrder, gpuInOrder)
}

func (s *exampleScenario) networks() {
	s.write("net.d/b.conflist", conflist("b", "absent"))
	s.failing("CNINetworksReady~cni.network.b.ready is false")
	s.write("net.d/b.conflist", "{")
	s.failing("CNINetworksReady~cni.invalid_files is 1")
	s.remove("net.d/b.conflist")
	s.remove("net.d/a.conflist")
	s.failing("CNINetworksReady~length(", "PodNetworkReady~there is no network")
	s.remove("bin/bridge")
	s.failing("CNINetworksReady~length(", "PodNetworkReady~there is no CNI network or plugin")
	s.install("bridge")
	s.write("net.d/a.conflist", conflist("a", "bridge"))
}

func (s *exampleScenario) infiniband() {
	s.port("mlx5_1", "InfiniBand", "1: DOWN")
	s.port("mlx5_2", "Ethernet", "4: ACTIVE")
	s.failing("InfiniBandPortsActive~1 of 2 InfiniBand ports are active")
	if answer := s.whorl(0, "explain").prints("rdma.mlx5_1.port.1.state = down").stdout.String(); strings.Contains(answer, "mlx5_0") {
		s.t.Errorf("a port that never changed is named as a cause:\n%s", answer)
	}
	s.configure(`client { meta { infiniband_ports = 1 } }`)
	s.failing()
	s.configure("")
	s.port("mlx5_1", "InfiniBand", "4: ACTIVE")
}

func (s *exampleScenario) disks() {
	s.put("/var/filler", strings.Repeat("x", 1000<<10))
	s.failing("DiskHasSpace~less than 10% free")
	if answer := s.whorl(0, "explain").stdout.String(); strings.Count(answer, "less than 10% free") != 1 {
		s.t.Errorf("the cause is not given once:\n%s", answer)
	}
	testenv.Must(s.t, os.Remove(s.at("/var/filler")))
	// With MS_BIND only this namespace's mount changes, and not the file system under it.
	s.mount("/", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
	defer s.mount("/", "", unix.MS_REMOUNT|unix.MS_BIND, "")
	s.failing("DiskWritable~/ is mounted read-only")
}

func (s *exampleScenario) containerRuntime() {
	testenv.Must(s.t, s.runtime.Close())
	s.failing("ContainerRuntimeListens~containerd.sock")
	s.listen()
}

func (s *exampleScenario) kernelFaults() {
	const stuck = "unregister_netdevice: waiting for lo to become free. Usage count = 1"
	s.log("EXT4-fs (sda1): mounted filesystem with ordered data mode", "XFS (dm-0): Ending clean mount", stuck, stuck)
	for _, fault := range []struct {
		line    string
		failing []string
	}{
		{"EXT4-fs (sda1): Remounting filesystem read-only", []string{"NoFilesystemStopped~remounted_read_only"}},
		{"XFS (dm-0): Log I/O Error (0x2) detected at xlog_ioend_work.  Shutting down filesystem.", []string{"NoFilesystemStopped~xfs_shutdown"}},
		{"{1}[Hardware Error]: event severity: fatal", []string{"NoFatalHardwareError~severity: fatal"}},
		{"INFO: task dockerd:812 blocked for more than 120 seconds.", []string{"NoKernelDeadlock~dockerd:812", "NoRecentKernelError~hung_task"}},
		{strings.Join([]string{stuck, stuck, stuck}, "\n"), []string{"NoStuckNetDevice~3 lines"}},
		{"Out of memory: Killed process 901 (train) total-vm:8000kB, anon-rss:4000kB", []string{"NoRecentKernelError~oom_kill"}},
		{"INFO: task jbd2/sda1-8:310 blocked for more than 120 seconds.", []string{"NoRecentKernelError~hung_task"}},
		{"BUG: kernel NULL pointer dereference, address: 0000000000000008", []string{"NoRecentKernelError~kernel_oops"}},
		{"divide error: 0000 [#1] SMP", []string{"NoRecentKernelError~kernel_oops"}},
		{"EXT4-fs error (device sda1): ext4_lookup: deleted inode referenced", []string{"NoRecentKernelError~ext4_error"}},
		{"Buffer I/O error on dev sdb, logical block 0, async page read", []string{"NoRecentKernelError~io_error"}},
		{"EDAC MC0: 1 CE memory read error on CPU_SrcID#0_MC#0_Chan#1_DIMM#0", []string{"NoRecentKernelError~memory_error"}},
		{"{2}[Hardware Error]: event severity: corrected", []string{"NoRecentKernelError~hardware_error"}},
	} {
		s.log(fault.line)
		s.failing(fault.failing...)
		_, err := s.agent.api.Clear(s.t.Context())
		testenv.Must(s.t, err)
		s.agent.expect("conditions.failing=0")
	}
}

func (s *exampleScenario) deadMount() {
	testenv.Must(s.t, unix.Unmount(s.at("/mnt/shared"), unix.MNT_DETACH))
	s.failing("NFSMountAnswers~nothing is mounted")
	unmount := testenv.HungMount(s.t, s.at("/mnt/shared"))
	s.failing("NFSMountAnswers~does not answer")
	unmount()
	s.mount("/mnt/shared", "tmpfs", 0, "")
}
