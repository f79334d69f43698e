//go:build vm

package vm

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// agent names one of a guest's agents. Their configs are in testdata/root/etc/whorl.
//
// There are two, because a reload of the watching agent could overtake an event that
// is on its way, and so report a fact as missed that was only late.
type agent string

const (
	watching  agent = "watching"
	reference agent = "reference"
)

// node returns an agent's facts. The query, if any, starts with "?".
func (g *guest) node(t *testing.T, a agent, query string) client.Node {
	t.Helper()
	var node client.Node
	testenv.Must(t, json.Unmarshal(g.request(t, a, "GET", "/v1/node"+query), &node))
	return node
}

// reload returns an agent's facts after a reload.
func (g *guest) reload(t *testing.T, a agent) map[string]string {
	t.Helper()
	g.request(t, a, "POST", "/v1/reload")
	return g.node(t, a, "").Attributes
}

// request returns the body of a reply, whose status must be 200.
func (g *guest) request(t *testing.T, a agent, method, path string) []byte {
	t.Helper()
	reply := g.run(t, fmt.Sprintf("request %s %s '%s'", a, method, path))
	header, body, _ := strings.Cut(reply, "\r\n\r\n")
	if !strings.HasPrefix(header, "HTTP/1.0 200 ") {
		t.Fatalf("%s %s to the %s agent: %s", method, path, a, reply)
	}
	return []byte(body)
}
