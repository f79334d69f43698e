package testenv

import (
	"maps"
	"os/exec"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/fingerprint"
)

// ResultOf runs a fingerprinter, which must not fail.
func ResultOf(t testing.TB, f fingerprint.Fingerprinter) fingerprint.Result {
	t.Helper()
	result, err := f.Fingerprint(t.Context())
	Must(t, err)
	return result
}

// CheckExactly wants these facts, no others, and no warning.
func CheckExactly(t testing.TB, result fingerprint.Result, want map[string]string) {
	t.Helper()
	if !maps.Equal(result.Facts, want) || len(result.Warnings) > 0 {
		t.Errorf("got %q with warnings %q\nwant %q", result.Facts, result.Warnings, want)
	}
}

// Output returns what a program prints, without surrounding space. It skips if the
// program is not on PATH.
func Output(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(Program(t, program), args...).Output()
	Must(t, err)
	return strings.TrimSpace(string(out))
}
