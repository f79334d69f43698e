package gfd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/nvidia"
)

// gpu is one that the driver answers for, healthy or not.
type gpu struct {
	*nvidia.Details
	pci    string
	fabric nvidia.Fabric
}

func (g gpu) hasMIGOn() bool { return g.MIGMode.Value.Enabled }

func (l *labels) addReport(tree *files.Tree, report nvidia.Report, strategy string) {
	l.addVersions(report)
	gpus, complete := l.listGPUs(report)
	if !complete {
		return
	}
	l.addMode(tree, gpus)
	l.addVGPU(tree, gpus)
	l.addClique(gpus)
	if !answered(l, gpus, func(g gpu) nvidia.Reply[nvidia.MIGMode] { return g.MIGMode }) {
		return
	}
	l.set("mig.capable", strconv.FormatBool(slices.ContainsFunc(gpus, func(g gpu) bool { return g.MIGMode.Value.Capable })))
	if answered(l, gpus, func(g gpu) nvidia.Reply[string] { return g.Model }) {
		l.addResources(gpus, strategy)
	}
}

// listGPUs returns those that GFD would count, in PCI order, and whether it could ask them all.
func (l *labels) listGPUs(report nvidia.Report) (gpus []gpu, complete bool) {
	complete = true
	var unlisted []string
	for i, g := range report.GPUs {
		name := "GPU " + cmp.Or(g.PCI, strconv.Itoa(i))
		switch {
		case g.Unreachable, g.Details != nil && g.PCI == "":
			l.fail(fmt.Errorf("%s does not answer: %s", name, cmp.Or(g.Problem, "the driver gives no address for it")))
			complete = false
		case g.Details != nil:
			gpus = append(gpus, gpu{g.Details, g.PCI, g.Fabric})
		case !g.SetAside:
			unlisted = append(unlisted, name+" is not counted: "+g.Problem)
		}
	}
	if complete && len(gpus) == 0 {
		l.fail(noGPUListed(report))
		return nil, false
	}
	l.warnings = append(l.warnings, unlisted...)
	return gpus, complete
}

func noGPUListed(report nvidia.Report) error {
	return errors.New("the driver lists no GPU: " + cmp.Or(report.Doubt, strings.Join(report.Warnings, "; "), "see the kernel log"))
}

// answered reports whether each GPU gave one reply, and records those that did not.
func answered[T any](l *labels, gpus []gpu, reply func(gpu) nvidia.Reply[T]) bool {
	all := true
	for _, g := range gpus {
		all = !l.failFor(g, reply(g).Failure) && all
	}
	return all
}

// failFor records a GPU's failure, and reports whether there was one.
func (l *labels) failFor(g gpu, failure string) bool {
	return failure != "" && l.fail(fmt.Errorf("GPU %s: %s", g.pci, failure))
}

func (l *labels) addVersions(report nvidia.Report) {
	if major, rest, found := strings.Cut(report.DriverVersion, "."); found {
		minor, revision, _ := strings.Cut(rest, ".")
		l.set("cuda.driver-version.full", report.DriverVersion)
		l.set("cuda.driver-version.revision", revision)
		l.set("cuda.driver.rev", revision)
		l.setVersion("cuda.driver", major, minor)
	} else {
		l.fail(errors.New("the driver does not give its version"))
	}
	if major, minor, found := strings.Cut(report.CUDAVersion, "."); found {
		l.set("cuda.runtime-version.full", report.CUDAVersion)
		l.setVersion("cuda.runtime", major, minor)
	} else {
		l.fail(errors.New("the driver does not give its CUDA version"))
	}
}

// setVersion gives both of GFD's spellings.
func (l *labels) setVersion(name, major, minor string) {
	for _, name := range []string{name, name + "-version"} {
		l.set(name+".major", major)
		l.set(name+".minor", minor)
	}
}

func (l *labels) addClique(gpus []gpu) {
	complete := true
	var cliques []string
	for _, g := range gpus {
		switch {
		case g.fabric.Error != "":
			l.failFor(g, "cannot read its fabric: "+g.fabric.Error)
			complete = false
		case g.fabric.Clique != "" && !slices.Contains(cliques, g.fabric.Clique):
			cliques = append(cliques, g.fabric.Clique)
		}
	}
	switch {
	case len(cliques) > 1:
		l.warnings = append(l.warnings, "gpu.clique is left out, because the GPUs are in different cliques: "+strings.Join(cliques, ", "))
	case len(cliques) == 1 && complete:
		l.set("gpu.clique", cliques[0])
	}
}
