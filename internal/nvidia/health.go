package nvidia

// Health is the verdict of the driver and of sysfs on one GPU.
type Health string

// The verdicts, best first.
const (
	Healthy       Health = "healthy"
	HealthUnknown Health = "unknown"
	Degraded      Health = "degraded" // slow or in need of a reset, but right
	Failed        Health = "failed"
)

// What makes a GPU that still answers fail.
const (
	needsReset         = "the driver asks for a reset of it; see the kernel log"
	needsReboot        = "the driver asks for a reboot; see the kernel log"
	remappingFailed    = "a row remapping has failed; replace it"
	sramOverThreshold  = "its SRAM errors have passed the threshold; replace it"
	memoryUnrepairable = "its memory cannot be repaired; replace it"
)

// What makes a GPU degraded. A recovery action that only concerns its peers leaves it
// usable: the node must stay in its clique for the IMEX domain to recover.
const (
	needsP2PDrain     = "the driver asks for peer-to-peer traffic to be drained"
	needsIMEXRecovery = "the driver asks for the IMEX domain to be recovered"
	resetRecommended  = "the driver recommends draining and resetting it"
	remappingPending  = "a row remapping is pending; reset it"
	retirementPending = "a page retirement is pending; reset it"
	repairPending     = "a channel or TPC repair is pending; reset it"
	uncorrectableECC  = "it has had an uncorrectable ECC error since the driver was loaded; reset it"
	hardwareSlowdown  = "the hardware has slowed its clocks; check its cooling and power"
)

const unexplainedSlowdown = "the hardware has slowed its clocks and names no cause, as it may while they change; if that lasts, check its cooling and power"

// degrade adds a reason for which the GPU is degraded, unless it has failed.
func (g *GPU) degrade(reason string) {
	switch g.Health {
	case Failed:
	case Degraded:
		g.Reason += "; " + reason
	default:
		g.Health, g.Reason = Degraded, reason
	}
}
