package drive

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// Connect returns a client of the agent at a Unix socket. It is closed when the test ends.
func Connect(t testing.TB, socket string) *api.Client {
	t.Helper()
	c, err := api.New(api.Config{Address: "unix://" + socket})
	testenv.Must(t, err)
	t.Cleanup(c.Close)
	return c
}

// Node returns the agent's newest snapshot.
func Node(t testing.TB, c *api.Client) *client.Node {
	t.Helper()
	node, err := c.Node(t.Context())
	testenv.Must(t, err)
	return node
}

// AwaitFacts waits on the index until one snapshot meets every condition of [FirstUnmet].
func AwaitFacts(t testing.TB, c *api.Client, conditions ...string) *client.Node {
	t.Helper()
	for _, condition := range conditions {
		if !strings.HasPrefix(condition, "!") && !strings.ContainsAny(condition, "=~") {
			t.Fatalf("%q is not a condition; write key=value, key~text or !prefix", condition)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), testenv.WaitTimeout)
	defer cancel()
	for node := Node(t, c); ; {
		unmet := FirstUnmet(node.Attributes, conditions)
		if unmet == "" {
			return node
		}
		var err error
		if node, err = c.WaitNode(ctx, node.Index, time.Minute); err != nil {
			t.Fatalf("waiting for %s: %v", unmet, err)
		}
	}
}

// FirstUnmet describes the first condition that does not hold, or returns "". A condition
// is "key=value", "key~part of the value", or "!prefix" for no fact that starts so.
func FirstUnmet(facts map[string]string, conditions []string) string {
	for _, condition := range conditions {
		if prefix, absent := strings.CutPrefix(condition, "!"); absent {
			for key := range facts {
				if strings.HasPrefix(key, prefix) {
					return fmt.Sprintf("%s (there is %s)", condition, key)
				}
			}
			continue
		}
		at := strings.IndexAny(condition, "=~")
		value, found := facts[condition[:at]]
		if want := condition[at+1:]; !found || value != want && (condition[at] == '=' || !strings.Contains(value, want)) {
			return fmt.Sprintf("%s (it is %q)", condition, value)
		}
	}
	return ""
}

// AwaitState waits until a fingerprinter has a state, with cause in its error or its
// warnings. It polls, since a state does not move the index.
func AwaitState(t testing.TB, c *api.Client, name string, state client.State, cause string) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("%s is %s with %q", name, state, cause), func() bool {
		status := Node(t, c).Fingerprinters[name]
		return status.State == state && strings.Contains(status.Error+strings.Join(status.Warnings, "\n"), cause)
	})
}
