package dra

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// CheckDriver serves "whorl health -dra-driver". It returns nil if one instance of a driver is healthy: the one whose sockets
// are named with uid, or with the plain names if uid is empty.
func (k kubelet) CheckDriver(ctx context.Context, driver, uid string) error {
	if !validName(driver) {
		return fmt.Errorf("%q is not a DRA driver's name; write one such as gpu.example.com", driver)
	}
	if uid != "" && !validName(uid) {
		return fmt.Errorf("%q is not a pod's UID; use only letters, digits, dots, _ and -", uid)
	}
	k.root = "/"
	if root, found := strings.CutSuffix(k.dir, "/var/lib/kubelet"); found {
		k.root = root
	}

	sockets := k.socketsOf(driver, uid)
	var faults []error
	for _, socket := range sockets {
		switch i := k.examine(ctx, socket); {
		case !i.answered && errors.Is(i.err, errGone):
		case i.otherType:
			faults = append(faults, fmt.Errorf("%s belongs to a plugin of another type", socket))
		case i.driver != "" && i.driver != driver:
			faults = append(faults, fmt.Errorf("%s belongs to the driver %s", socket, i.driver))
		case i.err != nil:
			faults = append(faults, i.err)
		default:
			return nil
		}
	}
	switch {
	case len(faults) > 0:
		return fmt.Errorf("DRA driver %s is unhealthy: %w", driver, faults[0])
	case uid == "":
		return fmt.Errorf("DRA driver %s has no socket %s; if it uses rolling updates, give its pod's UID", driver, sockets[0])
	default:
		return fmt.Errorf("DRA driver %s has no socket %s, nor one with a hashed name; if it does not use rolling updates, give no UID",
			driver, sockets[0])
	}
}
