package gpu

import (
	"fmt"
	"slices"
)

const (
	xidOffTheBus      = 79
	firstNVLinkXid    = 144
	lastNVLinkXid     = 150
	xidRecoveryAction = 154
)

// classes says which events fail a GPU. The two lists adjust the built-in classes.
type classes struct{ ignored, fatal []int }

func (c classes) isFatal(e event) bool {
	switch {
	case slices.Contains(c.ignored, e.Code):
		return false
	case e.Severe, slices.Contains(c.fatal, e.Code):
		return true
	case e.Switch:
		return e.Code == 12020 || e.Code == 22003 || e.Code == 22011 || e.Code >= 23001 && e.Code <= 23017
	}
	_, fatal := fatalXid(e.Code)
	return fatal
}

// fatalXid knows the Xids after which NVIDIA asks for a reset, a reboot or a repair. It
// leaves out 109, a timeout that a job can cause.
func fatalXid(code int) (meaning string, fatal bool) {
	switch code {
	case 48:
		return "a double-bit ECC error", true
	case 54:
		return "its power cable is not connected", true
	case 64:
		return "a row remapping or page retirement has failed", true
	case 74:
		return "an NVLink error", true
	case xidOffTheBus:
		return "it has fallen off the bus", true
	case 95:
		return "an uncontained memory error", true
	case 119, 120:
		return "its GSP firmware has failed", true
	case 140:
		return "an unrecovered ECC error", true
	case 46, 62, 110, 136, 143, 151, 155, 156, 158:
		return "", true
	}
	return "", false
}

func (e event) String() string {
	meaning, _ := fatalXid(e.Code)
	switch {
	case e.Switch:
		return fmt.Sprintf("SXid %d of the NVSwitch at %s", e.Code, e.Device)
	case e.Severe && e.Code == xidRecoveryAction:
		meaning = "the driver asks for a reset or a reboot"
	case e.Severe:
		meaning = "an NVLink error"
	case meaning == "":
		return fmt.Sprintf("Xid %d", e.Code)
	}
	return fmt.Sprintf("Xid %d (%s)", e.Code, meaning)
}
