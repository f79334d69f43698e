package gfd

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	first, second = "0000:01:00.0", "0000:02:00.0"
	// What a driver before 510 says to --query-gpu=compute_cap.
	refusal = `echo 'Field "compute_cap" is not a valid field to query.'; exit 2`
)

// The captures lack the compute capability and the MIG profiles, so those answers are model-written.
func capabilities(xml, capability string) string {
	script := ":"
	for _, match := range regexp.MustCompile(`<gpu id="(.*?)"`).FindAllStringSubmatch(xml, -1) {
		script += fmt.Sprintf("; echo '%s, %s'", match[1], capability)
	}
	return script
}

func migList(profiles ...string) string {
	script := "echo 'GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-513536b6-7d19-9063-b049-1e69664bb298)'"
	for i, profile := range profiles {
		script += fmt.Sprintf("; echo '  MIG %s Device %d: (UUID: MIG-%[2]d)'", profile, i)
	}
	return script
}

// machineOf has a GPU for each text, at buses 1, 2 and so on.
func machineOf(t *testing.T, gpus ...string) {
	xml := "<nvidia_smi_log><driver_version>580.1</driver_version><cuda_version>13.0</cuda_version>"
	for i, gpu := range slices.Backward(gpus) {
		xml += fmt.Sprintf(`<gpu id="00000000:%02X:00.0">%s</gpu>`, i+1, gpu)
	}
	fakeSMI(t, xml+"</nvidia_smi_log>", capabilities(xml, "9.0"), ":")
}

func model(name string, memory int) string {
	return fmt.Sprintf("<product_name>%s</product_name><fb_memory_usage><total>%d MiB</total></fb_memory_usage>", name, memory)
}

const emptyMIG = "<mig_mode><current_mig>Enabled</current_mig></mig_mode><mig_devices>None</mig_devices>"

func TestEveryLabelOfAGB200(t *testing.T) {
	xml := capture(t, "gb200")
	root := newRoot(t, onBus("0000:29:00.0", "0x030200"), onBus("0000:3f:00.0", "0x030200"), onBus("0000:9c:00.0", "0x030200"), onBus("0000:b2:00.0", "0x030200"),
		map[string]string{"sys/class/dmi/id/product_name": "Standard PC (Q35 + ICH9, 2009)\n", "proc/stat": "cpu 1 2 3\nbtime 1790000000\n"})
	fakeSMI(t, xml, capabilities(xml, "10.0"), ":")
	const want = `gpu.product=NVIDIA-GB200 gpu.count=4 gpu.memory=189471 gpu.compute.major=10 gpu.compute.minor=0 gpu.family=blackwell
		gpu.machine=Standard-PC-Q35-ICH9-2009 gpu.mode=compute gpu.replicas=1 gpu.sharing-strategy=none
		gpu.clique=00000001-0000-0000-0000-000000000001.2 mig.capable=true mps.capable=false vgpu.present=false gfd.timestamp=1790000000
		cuda.driver-version.full=580.173.02 cuda.driver-version.major=580 cuda.driver-version.minor=173 cuda.driver-version.revision=02
		cuda.driver.major=580 cuda.driver.minor=173 cuda.driver.rev=02 cuda.runtime.major=13 cuda.runtime.minor=0
		cuda.runtime-version.full=13.0 cuda.runtime-version.major=13 cuda.runtime-version.minor=0 `
	run(t, root, "none").succeeds().hasOnly(want)
	run(t, root, "single").succeeds().hasOnly(want + "mig.strategy=single")
	run(t, root, "mixed").succeeds().hasOnly(want + "mig.strategy=mixed")
}

func TestCaptures(t *testing.T) {
	for _, c := range []struct{ name, capability, want string }{
		{"h100", "9.0", "gpu.product=NVIDIA-H100-80GB-HBM3 gpu.count=8 gpu.family=hopper mig.capable=true !gpu.clique"},
		{"a100-40gb", "8.0", "gpu.product=NVIDIA-A100-SXM4-40GB gpu.family=ampere mig.capable=true cuda.driver.rev=08"},
		{"l40s", "8.9", "gpu.product=NVIDIA-L40S gpu.family=ada-lovelace mig.capable=false"},
		{"rtx-3060-v12", "8.6", "gpu.product=NVIDIA-GeForce-RTX-3060 gpu.family=ampere mig.capable=false"},
		{"rtx-3080-v13", "8.6", "gpu.product=NVIDIA-GeForce-RTX-3080 cuda.runtime-version.full=13.2"},
		{"tesla-t4-v11", "7.5", "gpu.product=Tesla-T4 gpu.family=turing gpu.machine=unknown gpu.mode=unknown"},
	} {
		t.Run(c.name, func(t *testing.T) {
			xml, root := capture(t, c.name), newRoot(t)
			fakeSMI(t, xml, capabilities(xml, c.capability), ":")
			expected := testenv.Expected(t, "nvidia-smi")[testenv.Shared(t, "corpus", "nvidia-smi", c.name+".xml")]
			run(t, root, "single").succeeds().has(c.want).has(fmt.Sprintf("gpu.count=%s gpu.memory=%s cuda.driver-version.full=%s vgpu.present=false",
				expected["gpu_count"], expected["gpu0_memory_mib"], expected["driver_version"]))
		})
	}
}

func TestADriverThatLacksAFieldDiffersFromOneThatFails(t *testing.T) {
	xml, root := capture(t, "gtx-1660-ti"), newRoot(t)
	const want = "gpu.product=Graphics-Device mig.capable=false cuda.driver-version.revision= cuda.driver.rev= !gpu.family !gpu.compute"
	fakeSMI(t, xml, refusal, ":")
	o := run(t, root, "none").succeeds("no compute capability").has(want)
	if !slices.Contains(o.Unknown, "gfd.label.nvidia.com/gpu.family.value") {
		t.Errorf("unknown = %q", o.Unknown)
	}
	for _, script := range []string{"exit 255", ":", capabilities(xml, "[Unknown Error]")} {
		fakeSMI(t, xml, script, ":")
		run(t, root, "none").fails("compute capability").has(want)
	}
	fakeSMI(t, capture(t, "gtx-1070-ti-v10"), refusal, ":")
	run(t, root, "none").fails("does not give its version").has("gpu.product=GeForce-GTX-1070-Ti !cuda.")
}

func TestMIGStrategies(t *testing.T) {
	xml, root := capture(t, "a100-80gb-mig"), newRoot(t)
	const whole = "gpu.product=NVIDIA-A100-SXM4-80GB gpu.count=1 gpu.memory=81920 gpu.replicas=0 gpu.sharing-strategy=none gpu.family=ampere !gpu.slices "
	device := func(resource string) string {
		return strings.ReplaceAll(`R.product=NVIDIA-A100-SXM4-80GB-MIG-1g.20gb R.count=4 R.replicas=1 R.sharing-strategy=none R.memory=19968 R.multiprocessors=14
			R.slices.gi=1 R.slices.ci=1 R.engines.copy=1 R.engines.decoder=1 R.engines.encoder=0 R.engines.jpeg=0 R.engines.ofa=0 `, "R.", resource+".")
	}
	alike := migList("1g.20gb", "1g.20gb", "1g.20gb", "1g.20gb")
	fakeSMI(t, xml, capabilities(xml, "8.0"), alike)
	run(t, root, "none").succeeds().has(whole + "!mig- !mig.strategy")
	run(t, root, "single").succeeds().has(device("gpu") + "gpu.family=ampere !mig-")
	run(t, root, "mixed").succeeds().has(whole + device("mig-1g.20gb"))

	fakeSMI(t, xml, capabilities(xml, "8.0"), migList("1g.10gb+me", "1c.3g.40gb", "1c.3g.40gb", "2g.20gb"))
	run(t, root, "single").succeeds("one profile").has("gpu.product=NVIDIA-A100-SXM4-80GB-MIG-INVALID gpu.count=0 gpu.replicas=0 gpu.memory=0 gpu.sharing-strategy= !gpu.slices")
	run(t, root, "mixed").succeeds().has(`mig-1g.10gb.me.product=NVIDIA-A100-SXM4-80GB-MIG-1g.10gb.me mig-1c.3g.40gb.count=2
		mig-1c.3g.40gb.slices.gi=3 mig-1c.3g.40gb.slices.ci=1 mig-2g.20gb.slices.ci=2`)

	fakeSMI(t, xml, capabilities(xml, "8.0"), migList("1g.20gb")+"; exit 255")
	run(t, root, "none").succeeds().has(whole)
	run(t, root, "single").fails("does not name the profile").has("gpu.family=ampere !gpu.product !gpu.count !gpu.memory")
	run(t, root, "mixed").fails("does not name the profile").has(whole + "!mig-")

	fakeSMI(t, strings.ReplaceAll(xml, "19968 MiB", "Unknown Error"), capabilities(xml, "8.0"), alike)
	run(t, root, "single").fails("Unknown Error").has("gpu.count=4 !gpu.memory")

	fakeSMI(t, strings.Replace(xml, "</nvidia_smi_log>", `<gpu id="00000000:02:00.0">`+model("T4", 1)+"</gpu></nvidia_smi_log>", 1), "echo 0:2:0.0, 7.5", alike)
	run(t, root, "single").succeeds("one profile").has("gpu.product=NVIDIA-A100-SXM4-80GB-MIG-INVALID gpu.family=turing")
	machineOf(t, model("A", 1)+emptyMIG)
	run(t, root, "single").succeeds("one profile").has("gpu.product=A-MIG-INVALID")
	run(t, root, "mixed").succeeds().has("gpu.product=A gpu.replicas=0 !mig-")
}

func TestMixedModelsGiveTheSameLabelsInAnyOrder(t *testing.T) {
	root := newRoot(t)
	a, b := model("A", 1), model("B", 2)
	for want, gpus := range map[string][]string{
		"gpu.product=A gpu.count=1 gpu.memory=1":                {a, b},
		"gpu.product=B gpu.count=2 gpu.memory=2":                {a, b, b},
		"gpu.product=B gpu.count=1 gpu.memory=2 gpu.replicas=1": {a + emptyMIG, a + emptyMIG, b},
		"gpu.product=B gpu.count=2 gpu.replicas=1":              {a, b + emptyMIG, b},
	} {
		for range gpus {
			gpus = append(gpus[1:], gpus[0])
			machineOf(t, gpus...)
			run(t, root, "none").succeeds().has(want)
		}
	}
}

func TestWhichCardsCount(t *testing.T) {
	run(t, newRoot(t), "single").succeeds().hasOnly("")
	vfio := map[string]string{pciDevices + "/" + first + "/driver": "-> vfio-pci"}
	run(t, newRoot(t, onBus(first, "0x030200"), vfio), "single").succeeds().hasOnly("")

	root := newRoot(t, onBus(first, "0x030000"), onBus(second, "0x030200"))
	run(t, root, "none").fails("driver is not loaded").hasOnly("gpu.machine=unknown mps.capable=false")
	machineOf(t)
	run(t, root, "none").fails("lists no GPU").has("!gpu.count")
	machineOf(t, model("A", 1))
	run(t, root, "none").succeeds(second + " is not counted").has("gpu.count=1 gpu.mode=graphics")
	machineOf(t, model("A", 1), model("A", 1)+"<gpu_recovery_action>Reset</gpu_recovery_action>")
	run(t, root, "none").succeeds().has("gpu.count=2 gpu.mode=unknown")
	machineOf(t, model("A", 1), "<product_name>GPU is lost</product_name>")
	run(t, root, "none").fails(second + " does not answer").has("cuda.driver.major=580 !gpu.count !mig.capable")

	root = newRoot(t)
	t.Setenv("PATH", root)
	testenv.Script(t, root+"/nvidia-smi", "exit 9")
	run(t, root, "none").fails("PCI bus is hidden").hasOnly("")
}

func TestGPUsInDifferentCliquesHaveNone(t *testing.T) {
	xml, root := capture(t, "gb200"), newRoot(t)
	fakeSMI(t, strings.Replace(xml, "<cliqueId>2<", "<cliqueId>3<", 1), capabilities(xml, "10.0"), ":")
	run(t, root, "none").succeeds("different cliques").has("gpu.count=4 !gpu.clique")
}

func TestAValueThatKubernetesRefusesCostsOnlyItself(t *testing.T) {
	root := newRoot(t, map[string]string{"sys/class/dmi/id/product_name": "To Be Filled By O.E.M.\n"})
	machineOf(t, model(strings.Repeat("x", 64), 1))
	run(t, root, "none").succeeds("gpu.machine", "gpu.product").has("gpu.count=1 !gpu.machine !gpu.product")
}

func vgpuConfig(records string) string {
	config := make([]byte, 256)
	config[0x06], config[0x34] = 0x10, 0x60
	copy(config[0x60:], "\x05\xc0")
	copy(config[0xc0:], append([]byte{0x09, 0x60, byte(5 + len(records)), 'V', 'F'}, records...))
	return string(config)
}

const hostRecord = "\x00\x16550.54.16\x00r550_00\x00\x00\x00"

func TestVGPU(t *testing.T) {
	with := func(config, mode string) outcome {
		root := newRoot(t, onBus(first, "0x030000"), map[string]string{pciDevices + "/" + first + "/config": config})
		machineOf(t, model("GRID A100-4C", 1)+"<gpu_virtualization_mode><virtualization_mode>"+mode+"</virtualization_mode></gpu_virtualization_mode>")
		return run(t, root, "none")
	}
	guest := vgpuConfig("\x07\x04ab" + hostRecord)
	with(guest, "VGPU").succeeds().has("vgpu.present=true vgpu.host-driver-version=550.54.16 vgpu.host-driver-branch=r550_00")
	with(guest[:64], "VGPU").succeeds("CAP_SYS_ADMIN").has("vgpu.present=true !vgpu.host")
	with(guest[:64], "Unknown Error").fails("virtualization mode").has("gpu.count=1 !vgpu.")
	with(strings.Replace(guest, "VF", "\x01\x00", 1), "Host VGPU").succeeds().has("vgpu.present=false !vgpu.host")
}

func FuzzPCIConfig(f *testing.F) {
	f.Add([]byte(vgpuConfig(hostRecord)))
	f.Add([]byte(vgpuConfig("\x07\x00" + hostRecord)))
	f.Add([]byte(strings.Replace(vgpuConfig(""), "\x05\xc0", "\x05\x60", 1)))
	f.Add([]byte(strings.Repeat("\xff", 256)))
	f.Fuzz(func(t *testing.T, config []byte) {
		if version, branch, _ := hostDriver(vendorCapability(config)); len(version) > 10 || len(branch) > 10 {
			t.Errorf("got %q and %q", version, branch)
		}
	})
}
