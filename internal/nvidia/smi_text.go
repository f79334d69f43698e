package nvidia

import (
	"slices"
	"strings"
)

// smiStatus says what the text of one field means. nvidia-smi prints NVML's error in
// place of a value, so a text that valid refuses is a failure, whatever it says.
func smiStatus(text string, valid func(string) bool) (value string, status queryStatus) {
	value = strings.Trim(text, "[] \t\n")
	switch snakeCase(value) {
	case "", "n/a", "not_supported", "function_not_found", "requested_functionality_has_been_deprecated":
		return value, queryUnsupported
	case "insufficient_permissions":
		return value, queryDenied
	case "gpu_is_lost", "gpu_requires_reset":
		return value, queryLost
	}
	if !valid(value) {
		return value, queryFailed
	}
	return value, queryAnswered
}

// oneOf accepts the given values, which are in snake case.
func oneOf(values ...string) func(string) bool {
	return func(text string) bool { return slices.Contains(values, snakeCase(text)) }
}

// notAnError accepts free text, such as a model, unless it reads as one of NVML's errors.
func notAnError(text string) bool {
	return !slices.ContainsFunc(strings.Fields(strings.ToLower(text)), oneOf(
		"error", "err!", "unknown", "timeout", "uninitialized", "invalid", "insufficient", "not", "no", "failed",
		"corrupted", "blocked", "mismatch", "interrupt", "already", "another", "resources",
	))
}

func isUUID(text string) bool { return notAnError(text) && !strings.Contains(text, " ") }

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

func isMiB(text string) bool { return isNumber(strings.TrimSuffix(text, " MiB")) }

func isClusterUUID(text string) bool {
	return len(text) == len(zeroCluster) && strings.Trim(strings.ToLower(text), "0123456789abcdef-") == ""
}

func snakeCase(text string) string { return strings.Join(strings.Fields(strings.ToLower(text)), "_") }
