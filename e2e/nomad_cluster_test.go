package e2e

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// nomadCluster is a real Nomad with ACLs on, as its operator sees it.
type nomadCluster struct {
	*nomadAgent
	id string // of the server's own node

	// proxy stands before Nomad. It calls beforeEligibility, once, before it passes on such a request.
	proxy             string
	beforeEligibility atomic.Pointer[func()]
}

func startNomadCluster(t *testing.T) *nomadCluster {
	c := &nomadCluster{nomadAgent: newMachine(t).startNomad(`acl { enabled = true }`)}
	testenv.Eventually(t, "ACLs are bootstrapped", func() bool {
		root, _, err := c.api.ACLTokens().Bootstrap(nil)
		if err == nil {
			c.api.SetSecretID(root.SecretID)
		}
		return err == nil
	})
	c.id = c.awaitNode()

	upstream, err := url.Parse(nomadAddress)
	testenv.Must(t, err)
	forward := httputil.NewSingleHostReverseProxy(upstream)
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/eligibility") {
			if before := c.beforeEligibility.Swap(nil); before != nil {
				(*before)()
			}
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	c.proxy = server.URL
	return c
}

// guidePolicy returns the ACL policy that the guide prints.
func guidePolicy(t *testing.T) string {
	match := regexp.MustCompile(`(?s)nomad acl policy apply whorl - <<'EOF'\n(.*?)\nEOF`).FindStringSubmatch(testenv.Read(t, "../docs/guides/nomad.md"))
	if match == nil {
		t.Fatal("the guide prints no policy")
	}
	return match[1]
}

func (c *nomadCluster) newToken(name, policy string) string {
	_, err := c.api.ACLPolicies().Upsert(&nomadapi.ACLPolicy{Name: name, Rules: policy}, nil)
	testenv.Must(c.t, err)
	token, _, err := c.api.ACLTokens().Create(&nomadapi.ACLToken{Type: "client", Policies: []string{name}}, nil)
	testenv.Must(c.t, err)
	return token.SecretID
}

// addClient starts a second node, and returns its agent's address and its id.
func (c *nomadCluster) addClient() (client *nomadAgent, address, id string) {
	client = newMachine(c.t).startNomadClient(`acl { enabled = true }, name = "second", ports { http = 5646 }`)
	testenv.Eventually(c.t, "the second node is ready", func() bool {
		nodes, _, err := c.api.Nodes().List(&nomadapi.QueryOptions{Filter: `Name == "second" and Status == "ready"`})
		if err == nil && len(nodes) == 1 {
			id = nodes[0].ID
		}
		return id != ""
	})
	return client, "http://127.0.0.1:5646", id
}

func (c *nomadCluster) node(id string) *nomadapi.Node {
	c.t.Helper()
	node, _, err := c.api.Nodes().Info(id, nil)
	testenv.Must(c.t, err)
	return node
}

func (c *nomadCluster) awaitEligibility(want string) {
	c.t.Helper()
	testenv.Eventually(c.t, "the node is "+want, func() bool { return c.node(c.id).SchedulingEligibility == want })
}

// expectClosedSince fails if the node has been eligible, even for a moment, after an index.
func (c *nomadCluster) expectClosedSince(index uint64) {
	c.t.Helper()
	node := c.node(c.id)
	if node.SchedulingEligibility == "eligible" || slices.ContainsFunc(node.Events, func(e *nomadapi.NodeEvent) bool {
		return e.CreateIndex > index && (strings.Contains(e.Message, "as eligible") || strings.Contains(e.Message, "drain disabled"))
	}) {
		c.t.Fatal("the node was opened")
	}
}

func (c *nomadCluster) setEligible(eligible bool) {
	c.t.Helper()
	_, err := c.api.Nodes().ToggleEligibility(c.id, eligible, nil)
	testenv.Must(c.t, err)
}

// drain is an operator's, which stops every allocation at once.
func (c *nomadCluster) drain(meta map[string]string) {
	c.t.Helper()
	_, err := c.api.Nodes().UpdateDrainOpts(c.id, &nomadapi.DrainOptions{DrainSpec: &nomadapi.DrainSpec{Deadline: -1}, Meta: meta}, nil)
	testenv.Must(c.t, err)
}

// setMeta removes a key if the value is empty.
func (c *nomadCluster) setMeta(key, value string) {
	c.t.Helper()
	change := map[string]*string{key: nil}
	if value != "" {
		change[key] = &value
	}
	_, err := c.api.Nodes().Meta().Apply(&nomadapi.NodeMetaApplyRequest{Meta: change}, nil)
	testenv.Must(c.t, err)
}

// places returns the text of every variable.
func (c *nomadCluster) places() (text string) {
	c.t.Helper()
	list, _, err := c.api.Variables().List(&nomadapi.QueryOptions{Namespace: "*"})
	testenv.Must(c.t, err)
	for _, entry := range list {
		variable, _, err := c.api.Variables().Peek(entry.Path, &nomadapi.QueryOptions{Namespace: entry.Namespace})
		testenv.Must(c.t, err)
		text += entry.Path + " " + cmp.Or(variable, &nomadapi.Variable{}).Items["places"]
	}
	return text
}

func (c *nomadCluster) awaitNoClaim() {
	c.t.Helper()
	c.expect("!unique.whorl_cordon")
	testenv.Eventually(c.t, "no place is held", func() bool { return c.places() == "" })
}

// run registers a job with no constraints. A service has two allocations, which move one at
// a time, so that a drain of the only node lasts until its deadline.
func (c *nomadCluster) run(name, kind string) {
	c.t.Helper()
	count := map[string]int{"service": 2, "system": 1}[kind]
	job := nomadapi.NewServiceJob(name, name, "global", 50).AddTaskGroup(nomadapi.NewTaskGroup(name, count).AddTask(
		nomadapi.NewTask("sleep", "raw_exec").SetConfig("command", "/bin/sleep").SetConfig("args", []string{"600"}).
			Require(&nomadapi.Resources{CPU: new(10), MemoryMB: new(16)})))
	job.Type, job.TaskGroups[0].EphemeralDisk = &kind, &nomadapi.EphemeralDisk{SizeMB: new(101)}
	_, _, err := c.api.Jobs().Register(job, nil)
	testenv.Must(c.t, err)
}

func (c *nomadCluster) allocations(job string) []*nomadapi.AllocationListStub {
	c.t.Helper()
	list, _, err := c.api.Jobs().Allocations(job, true, nil)
	testenv.Must(c.t, err)
	return list
}

func (c *nomadCluster) isRunning(job string) bool {
	return slices.ContainsFunc(c.allocations(job), func(a *nomadapi.AllocationListStub) bool {
		return a.ClientStatus == nomadapi.AllocClientStatusRunning && a.DesiredStatus == nomadapi.AllocDesiredStatusRun
	})
}

func (c *nomadCluster) awaitRunning(job string) {
	c.t.Helper()
	testenv.Eventually(c.t, job+" runs", func() bool { return c.isRunning(job) })
}

// runBlocked registers a service job, which must find no node.
func (c *nomadCluster) runBlocked(job string) {
	c.t.Helper()
	c.run(job, "service")
	testenv.Eventually(c.t, job+" is blocked", func() bool {
		evaluations, _, err := c.api.Jobs().Evaluations(job, nil)
		testenv.Must(c.t, err)
		return slices.ContainsFunc(evaluations, func(e *nomadapi.Evaluation) bool { return e.Status == nomadapi.EvalStatusBlocked })
	})
	if placed := c.allocations(job); len(placed) > 0 {
		c.t.Fatalf("%s was placed", job)
	}
}
