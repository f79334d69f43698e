package nvidia

import (
	"cmp"
	"fmt"
	"slices"
)

// queryStatus is how one query about a GPU ended. NVML's return codes and nvidia-smi's
// texts are both mapped to it, so that the two layers judge a GPU alike.
type queryStatus int

const (
	queryAnswered    queryStatus = iota
	queryUnsupported             // the GPU or the driver has no such thing, which is no fault
	queryDenied                  // whorl may not ask, which says nothing about the GPU
	queryLost                    // the GPU is off the bus, or answers nothing until it is reset
	queryFailed                  // any other error, a timeout, or an answer that whorl does not know
)

// device collects the results of the queries about one GPU.
type device struct {
	source Source
	gpu    GPU
	gaps   []string // what could not be read, with the cause

	degradations []string
	doubt        string // the first reason why its health is unknown

	// These are for [Details].
	failures      map[string]string // by what was asked
	migCapable    bool
	migAttributes []Reply[MIGAttributes]
}

// require records a query that a working GPU answers, and reports whether it did.
func (d *device) require(what string, status queryStatus, cause string) bool {
	if status == queryFailed || status == queryDenied {
		if d.failures == nil {
			d.failures = map[string]string{}
		}
		d.failures[what] = d.cannotRead(what, cause)
	}
	if status == queryFailed {
		d.gpu.Problem = cmp.Or(d.gpu.Problem, d.cannotRead(what, cause))
		return false
	}
	return d.optional(what, status, cause)
}

// optional records a query whose failure costs only its own facts, and reports
// whether it was answered.
func (d *device) optional(what string, status queryStatus, cause string) bool {
	switch status {
	case queryLost:
		d.gpu.Problem, d.gpu.Unreachable = cause, true
	case queryDenied, queryFailed:
		d.gaps = appendNew(d.gaps, d.cannotRead(what, cause))
	case queryAnswered, queryUnsupported:
	}
	return status == queryAnswered
}

// evidence is optional for a query without whose answer the GPU's health is unknown.
func (d *device) evidence(what string, status queryStatus, cause string) bool {
	if status == queryDenied || status == queryFailed {
		d.doubt = cmp.Or(d.doubt, d.cannotRead(what, cause))
	}
	return d.optional(what, status, cause)
}

func (d *device) failIf(found bool, problem string) {
	if found {
		d.gpu.Problem = cmp.Or(d.gpu.Problem, problem)
	}
}

func (d *device) degradeIf(found bool, reason string) {
	if found {
		d.degradations = appendNew(d.degradations, reason)
	}
}

// judgeSlowdown takes the driver's general flag for a hardware slowdown, and whether it names
// heat or the power brake as the cause. nvml.h says that a change of clocks can set the flag too.
func (d *device) judgeSlowdown(flagged, hasCause bool) {
	if d.degradeIf(hasCause, hardwareSlowdown); flagged {
		d.doubt = cmp.Or(d.doubt, unexplainedSlowdown)
	}
}

func appendNew(texts []string, text string) []string {
	if slices.Contains(texts, text) {
		return texts
	}
	return append(texts, text)
}

// fabricAnswered is optional for the fabric, whose failure the source imex must see.
func (d *device) fabricAnswered(status queryStatus, cause string) bool {
	if status == queryDenied || status == queryFailed {
		d.gpu.Fabric = Fabric{Error: cause}
	}
	return d.optional("fabric", status, cause)
}

func (d *device) cannotRead(what, cause string) string {
	return fmt.Sprintf("%s cannot read its %s: %s", d.source.name(), what, cause)
}

// finish returns the GPU, which is usable unless a query found a problem. index
// names it in warnings if it has no address.
func (d *device) finish(index int) (gpu GPU, warnings []string) {
	gpu = d.gpu
	if gpu.Problem != "" {
		gpu = GPU{Problem: gpu.Problem, Unreachable: gpu.Unreachable, PCI: gpu.PCI, Model: gpu.Model, UUID: gpu.UUID, Details: gpu.Details}
		if !gpu.Unreachable {
			gpu.Fabric = d.gpu.Fabric
		}
		return gpu, nil
	}
	for _, gap := range d.gaps {
		warnings = append(warnings, fmt.Sprintf("GPU %s: %s", cmp.Or(gpu.PCI, fmt.Sprint(index)), gap))
	}
	gpu.Usable, gpu.Health = true, Healthy
	if d.doubt != "" {
		gpu.Health, gpu.Reason = HealthUnknown, d.doubt
	}
	for _, reason := range d.degradations {
		gpu.degrade(reason)
	}
	return gpu, warnings
}
