package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// site is one fleet on an etcd that it may share. Its own machine refuses rollouts, runs the
// operator's commands, and has the steps' script and journal.
type site struct {
	*machine
	etcd     *etcdMember
	machines map[string]*machine
	agents   map[string]*agent
}

func newSite(t *testing.T, etcd *etcdMember) *site {
	s := &site{etcd: etcd, machines: map[string]*machine{}, agents: map[string]*agent{}}
	s.machine = s.newNode(t, "operator", `allow_rollouts = false, lease_ttl = "10m"`)
	s.start().expectMembership("")
	return s
}

// onSites runs each scenario on a site of its own, and all on one etcd.
func onSites(t *testing.T, scenarios map[string]func(*testing.T, *site)) {
	etcd := startEtcd(t, 1)[0]
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, newSite(t, etcd))
		})
	}
}

func (s *site) newNode(t *testing.T, name, fleetSettings string) *machine {
	return fleetMachine(t, name, []string{s.etcd.url}, fmt.Sprintf(`prefix = "/%s/", %s`, t.Name(), fleetSettings))
}

// add makes machines that allow rollouts, and does not start them.
func (s *site) add(leaseTTL string, names ...string) {
	for _, name := range names {
		s.machines[name] = s.newNode(s.t, name, fmt.Sprintf("allow_rollouts = true, lease_ttl = %q", leaseTTL))
	}
}

func (s *site) boot(names ...string) {
	s.t.Helper()
	for _, name := range names {
		s.agents[name] = s.machines[name].launch()
	}
	for _, name := range names {
		s.agents[name].logs("agent ready")
		s.agents[name].expectMembership("")
	}
}

func (s *site) join(leaseTTL string, names ...string) {
	s.t.Helper()
	s.add(leaseTTL, names...)
	s.boot(names...)
}

func (s *site) apply(version, config, more string, flags ...string) *process {
	s.t.Helper()
	return s.whorl(0, append([]string{"rollout", "apply", s.packageFile(version, config, more)}, flags...)...)
}

func (s *site) awaitComplete(nodes int) {
	s.t.Helper()
	s.whorl(0, "rollout", "status", "p", "-watch").prints(fmt.Sprintf("%d of %[1]d complete", nodes))
}

// awaitOutput repeats a command until it prints a text, or until it does not if the text starts with "!".
func (s *site) awaitOutput(text string, args ...string) {
	s.t.Helper()
	part, absent := strings.CutPrefix(text, "!")
	last := ""
	defer func() {
		if s.t.Failed() {
			s.t.Logf("it last printed:\n%s", last)
		}
	}()
	testenv.Eventually(s.t, fmt.Sprintf("%q prints %q", args, text), func() bool {
		out, err := s.command(slices.Concat(args, []string{"-config", s.path("whorl.d")})...).Output()
		last = string(out)
		return err == nil && strings.Contains(strings.Join(strings.Fields(last), " "), part) != absent
	})
}

func (s *site) awaitStatus(text string) {
	s.t.Helper()
	s.awaitOutput(text, "rollout", "status")
}

// awaitGone waits until the nodes' leases have expired.
func (s *site) awaitGone(names ...string) {
	s.t.Helper()
	for _, name := range names {
		s.awaitOutput("!"+name, "fleet", "nodes")
	}
}
