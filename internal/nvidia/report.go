// Package nvidia describes a machine's NVIDIA GPUs, in layers: sysfs and procfs
// always, then NVML, or nvidia-smi where NVML gives no answer.
//
// These always hold:
//
//   - NVIDIA's code runs only in a child process, and at most one at a time.
//   - A machine with no sign of a card or a driver starts no child.
//   - A card that fails keeps its number, and so do the others.
//   - A GPU is usable only if the driver answers for it. Where neither NVML nor
//     nvidia-smi can be run, it is enough that procfs lists it.
package nvidia

// Source names the best layer that answered.
type Source string

// The layers, best first.
const (
	sourceNVML   Source = "nvml"
	sourceSMI    Source = "nvidia-smi"
	SourceProcfs Source = "procfs"
	sourceSysfs  Source = "sysfs"
)

func (s Source) name() string {
	if s == sourceNVML {
		return "NVML"
	}
	return string(s)
}

// Report is what one read of the machine found. Callers share it, and must not
// change it. In all of its types, a zero value means "unknown".
type Report struct {
	Source        Source
	DriverVersion string
	CUDAVersion   string
	OnBus         *int  // how many GPUs the PCI bus lists
	GPUs          []GPU // in PCI order
	Warnings      []string
	// Doubt says why an empty report proves nothing. It is set only with [Query.WantDetails].
	Doubt string
}

// GPU is one card.
type GPU struct {
	Usable  bool
	Problem string // why it is not usable, unless a warning covers every card
	// Unreachable is set if the driver counts the GPU but can say nothing about it.
	Unreachable bool
	// SetAside is set if it is kept from the driver on purpose, as for a virtual machine.
	SetAside bool

	Health Health
	Reason string // why it is not healthy

	PCI               string // as sysfs spells it
	NUMANode          string
	Model             string
	UUID              string
	MemoryMiB         uint64
	ComputeCapability string
	MIGEnabled        *bool
	MIGProfiles       []string // one for each MIG device
	MIGUnlisted       bool     // MIGProfiles may lack some devices
	Fabric            Fabric

	// Details is nil without [Query.WantDetails], and for a GPU that the driver does not list or cannot reach.
	Details *Details `json:",omitempty"`
}

// UnknownProfile stands for a MIG device that the driver lists but does not name.
const UnknownProfile = "unknown"

// Fabric is a GPU's place in an NVLink fabric.
type Fabric struct {
	State   FabricState
	Failure string // the cause, when State is FabricFailed
	Clique  string // "<cluster UUID>.<clique id>", or "" outside a cluster
	Health  FabricHealth

	Error       string // why the driver did not say whether or where the GPU is attached
	HealthError string // what it gave in place of a health summary, unless that was "not supported"
}

// FabricState says how far a GPU has come in joining its fabric.
type FabricState string

// A GPU that has no fabric has no state.
const (
	FabricNotStarted FabricState = "not_started"
	FabricInProgress FabricState = "in_progress"
	FabricCompleted  FabricState = "completed"
	FabricFailed     FabricState = "failed"
)

// FabricHealth is the driver's summary of an attached fabric.
type FabricHealth string

// The summaries, best first.
const (
	FabricHealthy   FabricHealth = "healthy"
	FabricLimited   FabricHealth = "limited_capacity"
	FabricUnhealthy FabricHealth = "unhealthy"
)

// zeroCluster is what a GPU outside any cluster reports, along with a completed state.
const zeroCluster = "00000000-0000-0000-0000-000000000000"

// cliqueName returns "" for a GPU outside any cluster.
func cliqueName(cluster, id string) string {
	if cluster == zeroCluster {
		return ""
	}
	return cluster + "." + id
}
