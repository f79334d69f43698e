package testenv

import (
	"strings"
	"testing"
)

// AddFacts seeds a fuzz test with odd keys and values.
func AddFacts(f *testing.F) {
	f.Add("gpu.0.model", "NVIDIA TITAN X (Pascal)")
	f.Add("unique.é..-a/b", "\"$(x)` \\\\\" \nX=\"\xff")
	f.Add(strings.Repeat("k.", 40), strings.Repeat("v-", 40))
	f.Add("", "")
}
