package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/explain"
)

// maxProblems keeps the answer on one screen. JSON has them all.
const maxProblems = 12

type explanation struct {
	Node     string            `json:"node"`
	Problems []explain.Problem `json:"problems"`
}

func (a *app) explainCommand() *cli.Command {
	return &cli.Command{
		Name:        "explain",
		Usage:       "say what keeps work off this node and what to do, or where one fact comes from",
		ArgsUsage:   "[KEY]",
		Description: examples("whorl explain", "whorl explain rule.training"),
		Flags:       remoteFlags(),
		Action: withAgent(requestTimeout, func(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
			if cmd.NArg() > 1 {
				return misuse(cmd, "give at most one KEY")
			}
			m, err := explain.Ask(ctx, agent)
			switch {
			case err != nil:
				return err
			case cmd.Args().Present():
				return a.explainFact(cmd, m)
			case cmd.Bool("json"):
				printJSON(a.out, explanation{m.Node.Name, m.Problems()})
			default:
				a.out.problems(m)
				a.out.notApplying(m.NotApplying())
			}
			return nil
		}),
	}
}

func (p *printer) problems(m explain.Machine) {
	problems := m.Problems()
	if len(problems) == 0 {
		p.line(p.paint(green, "Nothing that whorl knows of keeps work off "+m.Node.Name+"."))
		if len(m.Conditions.Conditions) == 0 {
			p.line("The config has no condition, so whorl only describes the node.")
		}
		return
	}
	p.line(p.paint(bold, "Node "+m.Node.Name))
	for _, problem := range problems[:min(len(problems), maxProblems)] {
		p.line()
		p.line(p.paint(bold, problem.Kind+" "+problem.Name), "is", p.paint(problemColour(problem), problem.State)+p.paint(faint, when(" since ", problem.Since)))
		var facts []string
		for _, fact := range problem.Facts {
			if fact.Reason == problem.Cause { // as with message = check.a.reason
				fact.Reason = ""
			}
			facts = append(facts, describeFact(fact)...)
		}
		p.table("  ", slices.Concat(labelled("cause", problem.Cause), labelled("facts", facts...), labelled("action", problem.Actions...), labelled("next", problem.Next...)))
	}
	if more := len(problems) - maxProblems; more > 0 {
		p.line(fmt.Sprintf("\nThere are %d more; \"whorl explain -json\" has them all.", more))
	}
}

func (p *printer) notApplying(names []string) {
	if len(names) == 0 {
		return
	}
	list := strings.Join(names[:min(len(names), maxProblems)], ", ")
	if more := len(names) - maxProblems; more > 0 {
		list += fmt.Sprintf(" and %d more", more)
	}
	p.line()
	p.line(p.paint(faint, `Conditions that do not apply here, since their "when" is not true: `+list+"."))
}

func problemColour(problem explain.Problem) colour {
	if problem.State == "passing" || problem.State == "unknown" {
		return yellow
	}
	return red
}

// labelled returns a row for each text, with the label beside the first.
func labelled(label string, texts ...string) (rows [][]cell) {
	for _, text := range texts {
		if text != "" {
			rows, label = append(rows, []cell{{label, faint}, {text: text}}), ""
		}
	}
	return rows
}

// when is empty for a zero time.
func when(prefix string, t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return fmt.Sprintf("%s%s (%s ago)", prefix, t.Local().Format(time.DateTime), time.Since(t).Round(time.Second))
}

func describeFact(fact explain.Fact) []string {
	text := fact.Key + " is missing"
	if fact.Value != nil {
		text = fact.Key + " = " + *fact.Value
	}
	if fact.Was != nil {
		text += ", was " + *fact.Was + when(" until ", fact.Changed)
	} else {
		text += when(" since ", fact.Changed)
	}
	if fact.Reason == "" {
		return []string{text}
	}
	return []string{text, "  " + fact.Reason}
}

func (a *app) explainFact(cmd *cli.Command, m explain.Machine) error {
	origin, known := m.Origin(cmd.Args().First())
	if !known {
		return noSuchFact(origin.Key, m.Node.Attributes)
	}
	if cmd.Bool("json") {
		printJSON(a.out, origin)
		return nil
	}
	value, changed, source := "is missing", "not within the history that is kept", "none"
	if origin.Value != nil {
		value = "= " + *origin.Value
	}
	if !origin.Changed.IsZero() {
		if changed = when("", origin.Changed) + ", by " + origin.Trigger; origin.Was != nil {
			changed += "; it was " + *origin.Was
		}
	}
	if origin.Source != "" {
		source = strings.TrimSuffix(fmt.Sprintf("%s, %s: %s", origin.Source, origin.SourceState, origin.SourceError), ": ")
	}
	var inputs, published []string
	for _, input := range origin.Inputs {
		inputs = append(inputs, describeFact(input)...)
	}
	for _, name := range slices.Sorted(maps.Keys(origin.Published)) {
		published = append(published, fmt.Sprintf("%s: %s = %s", name, origin.Published[name].Name, origin.Published[name].Value))
	}
	if len(published) == 0 {
		published = []string{"nowhere"}
	}
	a.out.line(a.out.paint(bold, origin.Key), a.out.paint(plain, value))
	a.out.table("  ", slices.Concat(labelled("reason", origin.Reason), labelled("source", source), labelled("changed", changed), labelled("defined", origin.Expression),
		labelled("inputs", inputs...), labelled("read by", origin.ReadBy...), labelled("published", published...)))
	return nil
}
