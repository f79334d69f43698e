package testenv

import (
	"runtime"
	"testing"
	"testing/synctest"
)

// FakeTime is [synctest.Test], for a test that is not parallel.
//
// In Go 1.26 a bubble's timers share one context of the race detector, which can crash
// when two threads fire them at once. So under the detector a bubble gets one thread.
func FakeTime(t *testing.T, test func(*testing.T)) {
	t.Helper()
	if RaceDetector {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	}
	synctest.Test(t, test) //nolint:forbidigo // the one place
}
