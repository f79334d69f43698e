package daemon

import (
	"encoding/hex"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// properties are a unit's, as values and never as the text of a D-Bus variant.
type properties = map[string]any

// property is zero if this kind of unit lacks it.
func property[T any](values properties, name string) T {
	value, _ := values[name].(T)
	return value
}

func isSkipped(values properties) bool {
	return property[uint64](values, "ConditionTimestamp") != 0 && !property[bool](values, "ConditionResult")
}

func readUnit(name string, values properties, last jobEffect) observation {
	text := func(key string) string { return property[string](values, key) }
	without := func(state, reason string) observation {
		return observation{Status: Status{State: state, Reason: reason}}
	}
	with := func(state, reason string) observation {
		return observation{Status: Status{
			State: state, Reason: reason,
			Invocation: hex.EncodeToString(property[[]byte](values, "InvocationID")),
			Started:    fromMonotonic(property[uint64](values, "InactiveExitTimestampMonotonic")),
		}}
	}
	switch active, sub, load := text("ActiveState"), text("SubState"), text("LoadState"); {
	case active == "active" || active == "reloading" || active == "refreshing":
		return with(Running, "")
	case sub == "auto-restart":
		return observation{Status: Status{State: Failed, Reason: failure(name, values) + "; systemd will start it again"}, autoRestarting: true}
	case active == "activating":
		return with(Starting, name+" is activating")
	case active == "deactivating":
		return observation{Status: Status{State: Stopped, Reason: name + " is deactivating"}, stopping: true}
	case load == "not-found":
		return without(Missing, name+" does not exist; install it, or correct the name")
	case load == "masked":
		return without(Missing, fmt.Sprintf("%s is masked; \"systemctl unmask %[1]s\" undoes that", name))
	case load == "bad-setting" || load == "error":
		return without(Failed, fmt.Sprintf("%s cannot be loaded (%s); see \"systemctl status %[1]s\"", name, load))
	case active == "failed":
		return without(Failed, failure(name, values))
	case last == skipped || isSkipped(values):
		return without(Stopped, name+" was skipped, because one of its conditions is not met")
	case text("Type") == "oneshot" && !property[bool](values, "RemainAfterExit") && (last == ran || property[uint64](values, "ExecMainExitTimestamp") != 0):
		return observation{Status: Status{State: Stopped, Reason: name + " ran to completion"}, completed: true}
	case last == ran:
		return without(Stopped, fmt.Sprintf("%s exited at once; see \"journalctl -u %[1]s\"", name))
	default:
		return without(Stopped, "")
	}
}

func failure(name string, values properties) string {
	cause := property[string](values, "Result")
	if status := property[int32](values, "ExecMainStatus"); status != 0 && cause == "exit-code" {
		cause = fmt.Sprintf("exit status %d", status)
	}
	if cause == "success" {
		return name + " exited"
	}
	return fmt.Sprintf("%s failed (%s); see \"journalctl -u %[1]s\"", name, cause)
}

// fromMonotonic never returns too late a time, and is not affected by steps of the wall clock.
func fromMonotonic(microseconds uint64) time.Time {
	now := time.Now()
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock)
	return now.Add(time.Duration(microseconds)*time.Microsecond - time.Duration(clock.Nano()))
}
