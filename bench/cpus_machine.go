package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// The large machine has two sockets of 64 cores with two threads, like a pair of EPYC 9554.
const (
	sockets        = 2
	coresPerSocket = 64
	largeCores     = sockets * coresPerSocket
	largeCPUs      = 2 * largeCores
	nominalMHz     = 3100
)

const cpuFlags = "fpu vme de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush mmx fxsr sse sse2 ht syscall nx " +
	"mmxext fxsr_opt pdpe1gb rdtscp lm constant_tsc rep_good amd_lbr_v2 nopl nonstop_tsc cpuid extd_apicid aperfmperf rapl pni " +
	"pclmulqdq monitor ssse3 fma cx16 pcid sse4_1 sse4_2 x2apic movbe popcnt aes xsave avx f16c rdrand lahf_lm cmp_legacy svm " +
	"extapic cr8_legacy abm sse4a misalignsse 3dnowprefetch osvw ibs skinit wdt tce topoext perfctr_core perfctr_nb bpext " +
	"perfctr_llc mwaitx cpb cat_l3 cdp_l3 hw_pstate ssbd mba perfmon_v2 ibrs ibpb stibp ibrs_enhanced vmmcall fsgsbase bmi1 avx2 " +
	"smep bmi2 erms invpcid cqm rdt_a avx512f avx512dq rdseed adx smap avx512ifma clflushopt clwb avx512cd sha_ni avx512bw " +
	"avx512vl xsaveopt xsavec xgetbv1 xsaves cqm_llc cqm_occup_llc cqm_mbm_total cqm_mbm_local avx512_bf16 clzero irperf " +
	"xsaveerptr rdpru wbnoinvd amd_ppin cppc arat npt lbrv svm_lock nrip_save tsc_scale vmcb_clean flushbyasid decodeassists " +
	"pausefilter pfthreshold avic v_vmsave_vmload vgif x2avic v_spec_ctrl vnmi avx512vbmi umip pku ospke avx512_vbmi2 gfni vaes " +
	"vpclmulqdq avx512_vnni avx512_bitalg avx512_vpopcntdq la57 rdpid overflow_recov succor smca fsrm flush_l1d"

// cpuInfoFormat takes a CPU's number, speed, socket, core and APIC id.
const cpuInfoFormat = `processor	: %d
vendor_id	: AuthenticAMD
cpu family	: 25
model		: 17
model name	: AMD EPYC 9554 64-Core Processor
stepping	: 1
microcode	: 0xa101148
cpu MHz		: %d.000
cache size	: 1024 KB
physical id	: %d
siblings	: 128
core id		: %d
cpu cores	: 64
apicid		: %[5]d
initial apicid	: %[5]d
fpu		: yes
fpu_exception	: yes
cpuid level	: 16
wp		: yes
flags		: ` + cpuFlags + `
bugs		: sysret_ss_attrs spectre_v1 spectre_v2 spec_store_bypass srso
bogomips	: 6190.42
TLB size	: 3584 4K pages
clflush size	: 64
cache_alignment	: 64
address sizes	: 52 bits physical, 57 bits virtual
power management: ts ttp tm hwpstate cpb eff_freq_ro [13] [14]

`

// socketCPUs lists a socket's CPUs. Linux numbers every core's first thread before any second one.
func socketCPUs(socket int) string {
	first, last := socket*coresPerSocket, (socket+1)*coresPerSocket-1
	return fmt.Sprintf("%d-%d,%d-%d", first, last, largeCores+first, largeCores+last)
}

// writeLargeMachine writes a tree for -root.
func writeLargeMachine(root string) error {
	const cpuDir, nodeDir = "sys/devices/system/cpu/", "sys/devices/system/node/"
	all := fmt.Sprint("0-", largeCPUs-1)
	texts := map[string]string{
		"etc/os-release":                      "ID=debian\nVERSION_ID=\"12\"",
		"proc/meminfo":                        "MemTotal:       1584975872 kB\nSwapTotal:             0 kB",
		"proc/sys/kernel/hostname":            "large",
		"proc/sys/kernel/osrelease":           "6.8.0",
		"proc/sys/kernel/ostype":              "Linux",
		"sys/fs/cgroup/cgroup.controllers":    "cpuset cpu io memory hugetlb pids",
		"sys/fs/cgroup/cpuset.cpus.effective": all,
		cpuDir + "online":                     all,
		cpuDir + "possible":                   all,
		cpuDir + "present":                    all,
		nodeDir + "online":                    fmt.Sprint("0-", sockets-1),
	}
	links := map[string]string{}
	for socket := range sockets {
		texts[fmt.Sprintf("%snode%d/cpulist", nodeDir, socket)] = socketCPUs(socket)
	}
	var info strings.Builder
	for id := range largeCPUs {
		core, name := id%largeCores, fmt.Sprint("cpu", id)
		socket, policy := core/coresPerSocket, fmt.Sprint("cpufreq/policy", id)
		fmt.Fprintf(&info, cpuInfoFormat, id, 1500+id*37%2200, socket, core%coresPerSocket, 2*core+id/largeCores)
		texts[cpuDir+name+"/topology/physical_package_id"] = fmt.Sprint(socket)
		texts[cpuDir+name+"/topology/core_id"] = fmt.Sprint(core % coresPerSocket)
		texts[cpuDir+name+"/topology/thread_siblings_list"] = fmt.Sprintf("%d,%d", core, largeCores+core)
		texts[cpuDir+name+"/acpi_cppc/nominal_freq"] = fmt.Sprint(nominalMHz)
		texts[cpuDir+policy+"/cpuinfo_min_freq"] = "1500000"
		texts[cpuDir+policy+"/cpuinfo_max_freq"] = "3762988"
		links[cpuDir+name+"/cpufreq"] = "../" + policy
		links["sys/bus/cpu/devices/"+name] = "../../../devices/system/cpu/" + name
	}
	texts["proc/cpuinfo"] = strings.TrimSuffix(info.String(), "\n")

	for name, text := range texts {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text+"\n"), 0o644)); err != nil {
			return err
		}
	}
	for name, target := range links {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(target, path)); err != nil {
			return err
		}
	}
	return nil
}
