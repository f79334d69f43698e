package testenv

import (
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/fingerprint"
)

// CheckResult compares the named facts, where "" means left out, and wants one
// warning for each fragment.
func CheckResult(t testing.TB, result fingerprint.Result, want map[string]string, warnings ...string) {
	t.Helper()
	for key, value := range want {
		if got, present := result.Facts[key]; got != value || present == (value == "") {
			t.Errorf("%s = %q (present: %t), want %q", key, got, present, value)
		}
	}
	if len(result.Warnings) != len(warnings) {
		t.Fatalf("warnings = %q, want ones with %q", result.Warnings, warnings)
	}
	for i, fragment := range warnings {
		if !strings.Contains(result.Warnings[i], fragment) {
			t.Errorf("warning %q lacks %q", result.Warnings[i], fragment)
		}
	}
}
