package glob

import "testing"

func TestAny(t *testing.T) {
	for _, c := range []struct {
		pattern, text string
		want          bool
	}{
		{"cni.network.*.ready", "cni.network.a.b.ready", true}, {"cni.network.*.ready", "cni.network.ready", false},
		{"*", "", true}, {"gpu", "gpu.count", false}, {"gpu.count", "gpu.count", true}, {"a*a", "a", false},
		{"*a*b*", "xbxaxbx", true}, {"*a*b", "ba", false}, {"[a]?", "[a]?", true},
	} {
		if got := Any([]string{c.pattern}, c.text); got != c.want {
			t.Errorf("%q against %q = %t", c.pattern, c.text, got)
		}
	}
}
