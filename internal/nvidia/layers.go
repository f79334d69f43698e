package nvidia

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

const (
	// readTimeout ends a read, with a cause, before the agent's 30 s deadline.
	readTimeout = 28 * time.Second
	// helperTimeout is most of that, because a driver without persistence mode
	// takes seconds to wake each GPU.
	helperTimeout = 20 * time.Second
)

const noUsableGPU = "the NVIDIA driver offers no usable GPU; see the kernel log, and reboot if the driver was upgraded"

// answer is what NVML or nvidia-smi said.
type answer struct {
	DriverVersion string
	CUDAVersion   string
	GPUs          []GPU // in the driver's order; a lost one may have no address
	Warnings      []string
}

// failure is why a layer gave no answer.
type failure struct {
	Kind    failureKind
	Message string
}

// failureKind says what a failure proves. The highest among the layers decides.
type failureKind int

const (
	unavailable failureKind = iota // the layer cannot be used here; procfs is used instead
	undecided                      // it hung, crashed, was refused or printed something unreadable; the old facts stay
	driverDown                     // it says that no GPU can be used
)

func fail(kind failureKind, format string, args ...any) *failure {
	return &failure{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// machine is the root directory to read, and the command that loads NVML.
type machine struct {
	root          string
	helper        []string
	helperTimeout time.Duration
	details       bool
}

func (m machine) read(ctx context.Context) (Report, error) {
	k, err := readKernel(m.root)
	if err == nil {
		err = k.readInformation(m.root)
	}
	if err != nil {
		return Report{}, err
	}
	smi, err := exec.LookPath("nvidia-smi")
	if err != nil {
		smi = ""
	}
	if len(k.cards) == 0 && !k.driverLoaded && smi == "" && findLibrary(m.root) == "" {
		return Report{}, nil
	}

	ctx, cancel := context.WithTimeoutCause(ctx, readTimeout, fmt.Errorf("no answer within %s", readTimeout))
	defer cancel()
	a, nvmlFailure := m.askHelper(ctx)
	if nvmlFailure == nil {
		return merge(k, a, sourceNVML), nil
	}
	a, smiFailure := askSMI(ctx, smiProgram{smi, m.details}, k)
	if smiFailure != nil {
		kind, causes := max(nvmlFailure.Kind, smiFailure.Kind), nvmlFailure.Message+"; "+smiFailure.Message
		report, err := withoutAnswer(k, kind, causes)
		if m.details && kind == driverDown && k.onBus == nil && len(report.GPUs) == 0 {
			report.Doubt = "the PCI bus is hidden, and the NVIDIA driver does not answer (" + causes + ")"
		}
		return report, err
	}
	if nvmlFailure.Kind == undecided {
		a.Warnings = append(a.Warnings, nvmlFailure.Message+"; used nvidia-smi instead")
	}
	return merge(k, a, sourceSMI), nil
}

// withoutAnswer reports what the kernel alone knows.
func withoutAnswer(k kernel, kind failureKind, causes string) (Report, error) {
	if kind == undecided {
		return Report{}, errors.New(causes)
	}
	if len(k.cards) == 0 && !k.driverLoaded {
		// NVIDIA's programs are installed on a machine with no card.
		return Report{}, nil
	}

	if len(k.cards) == 0 && kind == unavailable {
		return Report{Warnings: []string{
			"an NVIDIA driver is loaded, but neither sysfs nor procfs lists its GPU; make NVML or nvidia-smi available (" + causes + ")",
		}}, nil
	}

	report := Report{Source: sourceSysfs, DriverVersion: k.driverVersion, OnBus: k.onBus}
	anyUsable := false
	for _, c := range k.cards {
		gpu := c.gpu()
		if c.listed() {
			report.Source = SourceProcfs
			gpu.Usable = kind == unavailable && !c.excluded
			anyUsable = anyUsable || gpu.Usable
		}
		if !gpu.Usable && (c.setAside() || k.driverLoaded && kind == unavailable) {
			gpu.Problem = c.whyUnusable()
		}
		gpu.Health, gpu.Reason = HealthUnknown, "neither NVML nor nvidia-smi is there to ask"
		if kind == driverDown {
			gpu.Health, gpu.Reason = Failed, cmp.Or(gpu.Problem, "the NVIDIA driver is not loaded or does not work ("+causes+")")
		}
		c.judge(&gpu)
		report.GPUs = append(report.GPUs, gpu)
	}

	warning := "the NVIDIA driver is not loaded, so no GPU is usable; install or load it"
	switch {
	case anyUsable:
		warning = "only procfs describes the GPUs, so memory, MIG and fabric are unknown; make NVML or nvidia-smi available"
	case k.driverLoaded:
		warning = noUsableGPU
	}
	report.Warnings = []string{warning + " (" + causes + ")"}
	return report, nil
}

// versionIn returns the first dotted number in text, with its leading zeros.
func versionIn(text string) string {
	for word := range strings.FieldsSeq(text) {
		if strings.Contains(word, ".") && strings.Trim(word, "0123456789.") == "" {
			return word
		}
	}
	return ""
}

// pciAddress spells an address as sysfs does, or returns "". NVIDIA's programs
// use capitals and eight digits for the domain.
func pciAddress(text string) string {
	var domain, bus, device, function uint32
	if _, err := fmt.Sscanf(text, "%x:%x:%x.%x", &domain, &bus, &device, &function); err != nil {
		return ""
	}
	return fmt.Sprintf("%04x:%02x:%02x.%x", domain, bus, device, function)
}

// comparePCI allows for domains of more than four digits.
func comparePCI(a, b string) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}
