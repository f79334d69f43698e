package nvidia

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/subprocess"
)

// smiMaxOutput is generous: eight H100s print 200 kB with no process running.
const smiMaxOutput = 16 << 20

// smiProgram is the path of nvidia-smi, and whether to read [Details] from it.
type smiProgram struct {
	path    string
	details bool
}

func askSMI(ctx context.Context, smi smiProgram, k kernel) (answer, *failure) {
	if smi.path == "" {
		return answer{}, fail(unavailable, "nvidia-smi is not on PATH")
	}
	a, failed := smi.query(ctx)
	if failed != nil {
		return answer{}, failed
	}
	if slices.ContainsFunc(a.GPUs, func(gpu GPU) bool { return gpu.Unreachable }) {
		a = smi.addSkippedCards(ctx, a, k)
	}
	smi.addComputeCapabilities(ctx, a.GPUs)
	smi.nameMIGDevices(ctx, a.GPUs)
	if ctx.Err() != nil {
		return answer{}, fail(undecided, "nvidia-smi: %v", context.Cause(ctx))
	}
	return a, nil
}

func (p smiProgram) run(ctx context.Context, args ...string) (subprocess.Output, error) {
	return subprocess.Run(ctx, subprocess.Command{Argv: append([]string{p.path}, args...), MaxOutput: smiMaxOutput})
}

// query runs "nvidia-smi -q -x". A whole report counts whatever the exit status,
// since one bad card or a corrupt infoROM is enough to make that non-zero.
func (p smiProgram) query(ctx context.Context, args ...string) (answer, *failure) {
	out, runErr := p.run(ctx, append([]string{"-q", "-x"}, args...)...)
	exit, exited := errors.AsType[*exec.ExitError](runErr)
	if runErr != nil && !exited {
		return answer{}, fail(undecided, "nvidia-smi: %v", runErr)
	}
	a, parseErr := parseSMI(out.Stdout, p.details)
	text := string(out.Stdout) + "\n" + string(out.Stderr)
	for _, lost := range lostGPUs(text) {
		a.GPUs = append(slices.DeleteFunc(a.GPUs, func(gpu GPU) bool { return gpu.PCI == lost.PCI }), lost)
	}
	switch {
	case len(a.GPUs) > 0, parseErr == nil && !exited:
		return a, nil
	case !exited:
		return answer{}, fail(undecided, "nvidia-smi -q -x: cannot read its output: %v", parseErr)
	}
	// nvidia-smi prints its errors on standard output.
	message := strings.TrimSuffix(fmt.Sprintf("nvidia-smi: %v: %s", exit, subprocess.Tail([]byte(text))), ": ")
	return answer{}, &failure{Kind: smiFailureKind(exit.ExitCode(), text), Message: message}
}

func smiFailureKind(status int, text string) failureKind {
	const noDevices, noDriver, noLibrary = 6, 9, 12
	switch {
	case status == noDevices, status == noDriver,
		strings.Contains(text, "couldn't communicate with the NVIDIA driver"),
		strings.Contains(text, "Driver/library version mismatch"):
		return driverDown
	case status == noLibrary:
		return unavailable
	}
	return undecided
}

// lostGPUs reads lines like "Unable to determine the device handle for GPU
// 0000:0B:00.0: Unknown Error". What stands before the address varies.
func lostGPUs(text string) []GPU {
	const phrase = "Unable to determine the device handle for "
	if !strings.Contains(text, phrase) {
		return nil
	}
	pattern := regexp.MustCompile(phrase + `.*?([[:xdigit:]]{4,8}:[[:xdigit:]]{2}:[[:xdigit:]]{2}\.[0-7]): *([^\n<]*)`)
	var lost []GPU
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		lost = append(lost, GPU{
			PCI: pciAddress(match[1]), Unreachable: true, Problem: "nvidia-smi cannot reach it: " + strings.TrimSpace(match[2]),
		})
	}
	return lost
}

// addSkippedCards asks for cards one by one, because some versions of nvidia-smi
// give up at the first lost GPU.
func (p smiProgram) addSkippedCards(ctx context.Context, a answer, k kernel) answer {
	for _, c := range k.cards {
		isCard := func(gpu GPU) bool { return gpu.PCI == c.pci }
		if c.setAside() || slices.ContainsFunc(a.GPUs, isCard) {
			continue
		}
		one, failed := p.query(ctx, "-i", c.pci)
		if i := slices.IndexFunc(one.GPUs, isCard); i >= 0 {
			a.GPUs, a.Warnings = append(a.GPUs, one.GPUs[i]), append(a.Warnings, one.Warnings...)
			if one.DriverVersion != "" {
				a.DriverVersion, a.CUDAVersion = one.DriverVersion, one.CUDAVersion
			}
		} else if failed == nil && c.listed() {
			// It complained about the lost card again, not about this one.
			a.GPUs = append(a.GPUs, GPU{PCI: c.pci, Unreachable: true, Problem: "nvidia-smi stops at a lost GPU, and gives no answer for this one"})
		}
	}
	return a
}

// addComputeCapabilities asks for what the XML lacks. Old drivers refuse the
// field, and a lost GPU makes the exit status non-zero, so only the lines count. A GPU
// with no number there has an unknown capability.
func (p smiProgram) addComputeCapabilities(ctx context.Context, gpus []GPU) {
	out, _ := p.run(ctx, "--query-gpu=pci.bus_id,compute_cap", "--format=csv,noheader")
	readComputeCapabilities(string(out.Stdout), gpus)
	readDetailedCapabilities(string(out.Stdout)+"\n"+string(out.Stderr), gpus)
}

func readComputeCapabilities(text string, gpus []GPU) {
	for line := range strings.Lines(text) {
		address, capability, found := strings.Cut(line, ",")
		if !found {
			continue
		}
		pci := pciAddress(address)
		if i := slices.IndexFunc(gpus, func(gpu GPU) bool { return gpu.Usable && gpu.PCI == pci }); pci != "" && i >= 0 {
			gpus[i].ComputeCapability = versionIn(capability)
		}
	}
}

// nameMIGDevices takes the profiles, which the XML lacks, from "nvidia-smi -L":
//
//	GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-…)
//	  MIG 1g.5gb      Device  0: (UUID: MIG-…)
func (p smiProgram) nameMIGDevices(ctx context.Context, gpus []GPU) {
	if !slices.ContainsFunc(gpus, func(gpu GPU) bool {
		return len(gpu.MIGProfiles) > 0 || gpu.Details != nil && len(gpu.Details.MIGDevices.Value) > 0
	}) {
		return
	}
	out, _ := p.run(ctx, "-L")
	readMIGProfiles(string(out.Stdout), gpus)
}

func readMIGProfiles(text string, gpus []GPU) {
	var unnamed []string    // the rest of the current GPU's MIGProfiles
	var devices []MIGDevice // and of its Details
	for line := range strings.Lines(text) {
		switch words := strings.Fields(line); {
		case len(words) < 2:
		case words[0] == "GPU":
			unnamed, devices = nil, nil
			for _, gpu := range gpus {
				if strings.Contains(line, "(UUID: "+gpu.UUID+")") {
					if unnamed = gpu.MIGProfiles; gpu.Details != nil {
						devices = gpu.Details.MIGDevices.Value
					}
				}
			}
		case words[0] == "MIG":
			if len(unnamed) > 0 {
				unnamed[0], unnamed = words[1], unnamed[1:]
			}
			if len(devices) > 0 {
				devices[0].setProfile(words[1])
				devices = devices[1:]
			}
		}
	}
}
