package e2e

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestTheNFDFileIsRenewedOnlyWhileWhorlRuns(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	configure := func(after string) {
		m.configure(`client { meta { a = 1 } }, publish "nfd" { path = "$DIR/features.d/whorl", include = ["meta.a"], expire_after = "` + after + `" }`)
	}
	file := regexp.MustCompile(`^#.*\n# \+expiry-time=(\S+)\nwhorl.node/meta.a=1\n$`)
	expires := func() (at time.Time) {
		if match := file.FindStringSubmatch(m.read("features.d/whorl")); match != nil {
			at, _ = time.Parse(time.RFC3339, match[1])
		}
		return at
	}
	configure("10ms")
	m.whorl(1, "validate").logs("at least 1s")

	// Renewals at the usual pace of checks would take longer than this wait does.
	configure("1s")
	a := m.start()
	seen := map[time.Time]bool{{}: true}
	testenv.Eventually(t, "five renewals", func() bool {
		seen[expires()] = true
		return len(seen) > 6
	})

	configure("1h")
	a.reload()
	testenv.Eventually(t, "the longer time is written", func() bool { return time.Until(expires()) > 50*time.Minute })
	written := expires()
	a.stop()
	if !expires().Equal(written) || time.Until(written) > time.Hour+time.Second {
		t.Errorf("after a stop, the file is %q", m.read("features.d/whorl"))
	}

	configure("0s") // under which the file is due for renewal
	file1h := m.read("features.d/whorl")
	m.whorl(0, "unpublish").prints("Withdrew 1 key ")
	m.write("features.d/whorl", file1h)
	m.start()
	testenv.Eventually(t, "only the directive goes", func() bool {
		return strings.HasSuffix(m.read("features.d/whorl"), "overwritten.\nwhorl.node/meta.a=1\n")
	})
}
