package imexpeers

import (
	"slices"
	"strings"
	"testing"
)

func FuzzHostsBlock(f *testing.F) {
	f.Add("127.0.0.1 localhost")
	f.Add("a\r\n" + beginMarker + "\n10.0.0.9 whorl-imex-0007\n10.0.0.1 db\n")
	f.Add(endMarker + "\n#x whorl-imex-0000\n::1 last")
	f.Fuzz(func(t *testing.T, hosts string) {
		addresses := []string{"192.0.2.1", ""}
		written, _ := withBlock(hosts, addresses)
		if !strings.Contains("\n"+written, "\n"+beginMarker+"\n192.0.2.1\twhorl-imex-0000\n127.0.0.2\twhorl-imex-0001\n"+endMarker+"\n") {
			t.Fatalf("the block is not whole in %q", written)
		}
		if again, gained := withBlock(written, addresses); again != written || gained {
			t.Fatalf("a second write turns %q into %q", written, again)
		}
		foreign := func(text string) []string {
			return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return line == "" || strings.Contains(line, "whorl") })
		}
		if !slices.Equal(foreign(hosts), foreign(written)) {
			t.Fatalf("other lines changed in %q", written)
		}
	})
}
