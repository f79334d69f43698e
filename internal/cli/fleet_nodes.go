package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/overview"
	"github.com/whorl-agent/whorl/internal/rules"
	"github.com/whorl-agent/whorl/internal/term"
)

// nodeFilter is the terms and -where.
type nodeFilter struct {
	terms []term.Term
	where *rules.Expression // nil if there is none
	// undecided are the nodes on which where cannot be evaluated, and cause is the first's error.
	undecided []string
	cause     error
}

func parseNodeFilter(cmd *cli.Command) (f nodeFilter, err error) {
	if f.terms, err = termArguments(cmd); err != nil || !cmd.IsSet("where") {
		return f, err
	}
	if f.where, err = rules.ParseText(cmd.String("where")); err != nil {
		return f, usageError{cmd.FullName(), err}
	}
	return f, nil
}

// keys returns the facts that the filter names, each once.
func (f *nodeFilter) keys() (keys []string) {
	add := func(key string) {
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	for _, t := range f.terms {
		add(t.Key)
	}
	if f.where != nil {
		for _, key := range f.where.Inputs() {
			if !strings.Contains(key, "*") {
				add(key)
			}
		}
	}
	return keys
}

func (f *nodeFilter) matches(node overview.Node) bool {
	if met := len(term.Unmet(f.terms, node.Facts)) == 0; !met || f.where == nil {
		return met
	}
	if node.Error != "" {
		return false
	}
	holds, err := node.Matches(f.where)
	if err != nil {
		f.undecided, f.cause = append(f.undecided, node.Name), cmp.Or(f.cause, err)
	}
	return holds
}

func (a *app) fleetNodes(ctx context.Context, cmd *cli.Command) error {
	filter, err := parseNodeFilter(cmd)
	if err != nil {
		return err
	}
	table, list := nodeTable{keys: filter.keys(), published: cmd.IsSet("from")}, jsonArray[overview.Node]{out: a.out}
	total, unknown := 0, slices.Clone(table.keys)
	err = a.eachNode(ctx, cmd, func(node overview.Node) {
		total++
		unknown = slices.DeleteFunc(unknown, func(key string) bool { _, has := node.Facts[key]; return has })
		switch {
		case !filter.matches(node):
		case cmd.Bool("json"):
			list.add(node)
		default:
			table.add(node)
		}
	})
	if err != nil {
		return err
	}
	if filter.cause != nil {
		a.err.warn(fmt.Sprintf("-where cannot be evaluated on, and so leaves out, %s; on the first: %v", someNodes(filter.undecided), filter.cause))
	}
	switch {
	case cmd.Bool("json"):
		list.finish()
	case len(table.rows) > 0:
		table.print(a.out)
	default:
		a.err.line(fmt.Sprintf("No node matches; the fleet has %s.", count(total, "node")))
		for _, key := range unknown {
			a.warnOfMissingFact(key, table.published)
		}
	}
	return nil
}

func (a *app) warnOfMissingFact(key string, published bool) {
	switch {
	case published:
		a.err.warn("no node has published " + key + "; if it is a fact, add it to include in the publish block")
	case catalog.IsControllerFact(key):
		a.err.warn("no node's record has " + key + "; records leave out the facts about daemons, IMEX peers and packages")
	default:
		a.err.warn("no node's record has " + key)
	}
}

// nodeTable has the columns about health after the facts, and only if there is something
// in them, so that a script that counts columns keeps working.
type nodeTable struct {
	keys      []string
	published bool // the nodes are a scheduler's

	rows, health [][]cell
	troubled     bool
}

func (t *nodeTable) add(node overview.Node) {
	row := []cell{{text: node.Name}, {text: cmp.Or(node.Facts["unique.network.ip-address"], "-")}, {"refused", faint}}
	switch {
	case t.published:
		row[2] = cell{text: string(node.Liveness)}
	case node.Error != "":
		row[2] = cell{"unknown", yellow}
	case node.AllowRollouts:
		row[2] = cell{text: "allowed"}
	}
	for _, key := range t.keys {
		row = append(row, cell{text: node.Facts[key]})
	}
	health := cell{string(node.Health), yellow}
	switch node.Health {
	case overview.Fit:
		health.colour = green
	case overview.Failing, overview.Capped, overview.HealthSilent:
		health.colour = red
	}
	t.rows, t.health = append(t.rows, row), append(t.health, []cell{health, {text: strings.Join(troubles(node), "; ")}})
	// A record that cannot be read has had its warning.
	t.troubled = t.troubled || node.Health != overview.Fit && (node.Error == "" || node.Gone)
}

func (t *nodeTable) print(p *printer) {
	header := []cell{{"NODE", bold}, {"ADDRESS", bold}, {"ROLLOUTS", bold}}
	if t.published {
		header[2].text = "LIVENESS"
	}
	for _, key := range t.keys {
		header = append(header, cell{key, bold})
	}
	if t.troubled || t.published {
		header = append(header, cell{"HEALTH", bold}, cell{"WHY", bold})
		for i := range t.rows {
			t.rows[i] = append(t.rows[i], t.health[i]...)
		}
	}
	p.table("", slices.Insert(t.rows, 0, header))
}

// troubles says why a node is not fit.
func troubles(node overview.Node) (texts []string) {
	switch {
	case node.Gone:
		texts = append(texts, "it has left, and was last seen "+node.LastSeen.Local().Format(time.DateTime))
	case node.Liveness == overview.Silent:
		texts = append(texts, "its heartbeat has stopped")
	}
	if node.Error != "" {
		texts = append(texts, node.Error)
	}
	for _, c := range node.Conditions {
		if c.State == rules.Passing {
			continue
		}
		text := c.Name + " is " + string(c.State)
		if c.Action != "" {
			text += " (action " + string(c.Action) + ")"
		}
		if c.Reason != "" {
			text += ": " + c.Reason
		}
		texts = append(texts, text)
	}
	if len(node.Stale) > 0 {
		texts = append(texts, "stale: "+strings.Join(node.Stale, ", "))
	}
	return append(texts, node.Cordons...)
}
