package cli

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/printable"
)

// prefixes selects facts. None selects all.
type prefixes []string

// match ignores a leading "unique.", so that "network" finds the addresses too.
func (p prefixes) match(key string) bool {
	return len(p) == 0 || slices.ContainsFunc(p, func(prefix string) bool {
		prefix = strings.TrimSuffix(prefix, "*")
		return strings.HasPrefix(key, prefix) || strings.HasPrefix(key, "unique."+prefix)
	})
}

func (p prefixes) node(node *client.Node) *client.Node {
	selected := *node
	selected.Attributes = maps.Clone(node.Attributes)
	maps.DeleteFunc(selected.Attributes, func(key, _ string) bool { return !p.match(key) })
	return &selected
}

func (p prefixes) event(event client.Event) client.Event {
	event.Changes = slices.DeleteFunc(event.Changes, func(c client.Change) bool { return !p.match(c.Key) })
	return event
}

// facts prints facts in groups, by their first segment.
func (p *printer) facts(facts map[string]string) {
	groups := map[string][][]cell{}
	for _, key := range slices.Sorted(maps.Keys(facts)) {
		group, _, _ := strings.Cut(strings.TrimPrefix(key, "unique."), ".")
		groups[group] = append(groups[group], []cell{{text: key}, {text: facts[key]}})
	}
	for i, group := range slices.Sorted(maps.Keys(groups)) {
		if i > 0 {
			p.line()
		}
		p.line(p.paint(bold, group))
		p.table("  ", groups[group])
	}
}

func (p *printer) configError(node *client.Node) {
	if node.ConfigError == "" {
		return
	}
	p.line(p.paint(red, "The last reload refused the config, so the one before is still in use:"))
	for problem := range strings.SplitSeq(node.ConfigError, "\n") {
		p.line("  " + printable.Line(problem))
	}
	p.line()
}

func (p *printer) fingerprinters(node *client.Node) {
	var rows [][]cell
	for _, name := range slices.Sorted(maps.Keys(node.Fingerprinters)) {
		status := node.Fingerprinters[name]
		rows = append(rows, stateRows(name, string(status.State), status.Error, status.Warnings)...)
	}
	p.line(p.paint(bold, "Fingerprinters"))
	p.table("  ", rows)
}

func (p *printer) publishers(node *client.Node) {
	var rows [][]cell
	for _, name := range slices.Sorted(maps.Keys(node.Publishers)) {
		status := node.Publishers[name]
		rows = append(rows, stateRows(name, string(status.State), status.Error, status.Warnings)...)
	}
	if len(rows) > 0 {
		p.line(p.paint(bold, "Publishers"))
		p.table("  ", rows)
	}
}

func stateRows(name, state, failure string, warnings []string) [][]cell {
	notes := warnings
	if failure != "" {
		notes = append([]string{failure}, warnings...)
	}
	if len(notes) == 0 {
		notes = []string{""}
	}
	rows := [][]cell{{{text: name}, {state, stateColour(state)}, {text: notes[0]}}}
	for _, note := range notes[1:] {
		rows = append(rows, []cell{{}, {}, {text: note}})
	}
	return rows
}

func stateColour(state string) colour {
	switch state {
	case "ok", "complete":
		return green
	case "degraded", "in_progress", "starting", "unknown":
		return yellow
	case "stale", "erroring", "failing":
		return red
	default:
		return faint
	}
}

func (p *printer) changes(indent string, changes []client.Change) {
	var rows [][]cell
	for _, c := range changes {
		switch {
		case c.Old == nil:
			rows = append(rows, []cell{{"+ " + c.Key, green}, {text: *c.New}})
		case c.New == nil:
			rows = append(rows, []cell{{"- " + c.Key, red}, {*c.Old, faint}})
		default:
			rows = append(rows, []cell{{"~ " + c.Key, yellow}, {text: *c.Old + " -> " + *c.New}})
		}
	}
	p.table(indent, rows)
}

func (p *printer) event(event client.Event, asJSON bool) {
	if asJSON {
		printJSONLine(p, event)
		return
	}
	p.line(p.paint(bold, event.Time.Local().Format(time.RFC3339)), p.paint(faint, event.Trigger))
	p.changes("  ", event.Changes)
}
