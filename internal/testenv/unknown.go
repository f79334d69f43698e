package testenv

import (
	"slices"
	"testing"

	"github.com/whorl-agent/whorl/fingerprint"
)

// CheckUnknown wants exactly these keys and prefixes in the result's Unknown, in any order.
func CheckUnknown(t testing.TB, result fingerprint.Result, want ...string) {
	t.Helper()
	if !slices.Equal(slices.Sorted(slices.Values(result.Unknown)), slices.Sorted(slices.Values(want))) {
		t.Errorf("unknown = %q, want %q", result.Unknown, want)
	}
}
