import { h } from "./dom.js";
import { hardware } from "./hardware.js";
import { ago, badge, card, commands, count, empty, field, heading, natural, sign, time, value } from "./parts.js";

// The rest of a large event, such as a start, is folded.
const changesShown = 10;

export function node(view, query) {
  if (!view.node) return [heading(query.get("name") ?? "Node"), empty("The fleet has no node of this name", h("a", { href: "/nodes" }, "See all nodes"))];
  const { name, health, facts, conditions, liveness } = view.node;
  const summary = [facts["unique.network.ip-address"], facts["os.name"] && `${facts["os.name"]} ${facts["os.version"] ?? ""}`,
    facts["cpu.numcores"] && `${facts["cpu.numcores"]} cores`, liveness === "unknown" && "whether its agent runs is unknown"];
  return [
    heading(name, badge(health), h("p", summary.filter(Boolean).join(" · "))),
    h("div.columns",
      h("div.stack", problems(view), hardware(facts), factList(facts, query.get("fact") ?? "")),
      h("div.stack",
        conditions.length > 0 && card("Conditions", null, h("ul.rows.pairs", conditions.map((c) =>
          h("li", h("span", c.name), badge(stateHealth(c.state), c.action ? `${c.state}, ${c.action}` : c.state))))),
        view.commands.length > 0 && card("Commands", null, commands(view.commands)),
        timeline(view))),
  ];
}

function stateHealth(state) {
  const known = { passing: "fit", unknown: "unknown", stale: "unknown", starting: "unknown", silent: "silent", cordoned: "cordoned", "closed by someone else": "cordoned" };
  return known[state] ?? "failing";
}

function problems(view) {
  const title = "What keeps work off";
  const aside = !view.local && h("span.faint", "from its published facts");
  if (view.problems.length === 0) {
    return card(title, aside, empty("Nothing that whorl knows of", view.node.conditions.length === 0 && "It shows no condition, so whorl only describes it."));
  }
  const row = (label, items) => items?.length > 0 && [h("dt", label), h("dd", items.map((item) => h("p", item)))];
  const fact = (f, cause) => [h("code", f.key), f.value == null ? " is missing" : [" = ", value(f.value)],
    f.was != null && h("span.faint", ", was ", value(f.was)), f.reason && f.reason !== cause && h("span.faint", ` · ${f.reason}`)];
  return card(title, aside, h("ul.rows.problems", view.problems.map((p) =>
    h("li",
      h("div.title", sign(stateHealth(p.state)), h("strong", `${p.kind} ${p.name} is ${p.state}`), p.since && h("span.faint", "since ", time(p.since), `, ${ago(p.since)}`)),
      h("dl", row("Cause", p.cause ? [p.cause] : []), row("Facts", p.facts?.map((f) => fact(f, p.cause))), row("Action", p.actions), row("Next", p.next))))));
}

function factList(facts, search) {
  const all = Object.keys(facts).sort(natural);
  const keys = all.filter((key) => `${key} ${facts[key]}`.toLowerCase().includes(search.toLowerCase()));
  return card("Facts", field(`Search ${count(all.length, "fact")}`, "fact", search, { type: "search" }),
    keys.length === 0 ? empty("No fact matches") : h("dl.facts", keys.map((key) => h("div", { "data-key": key }, h("dt", h("code", key)), h("dd", value(facts[key]))))));
}

function timeline({ history, history_note: note }) {
  if (history.length === 0) return card("History", null, empty("No changes to show", note));
  const change = (c) => h("p", h("code.faint", c.key), " ", c.old != null && [h("del", value(c.old)), " → "], c.new == null ? "removed" : value(c.new));
  return card("History", null, h("ol.timeline", history.map((event) => {
    const changes = event.changes.map(change);
    const more = event.change_count - changes.length;
    return h("li", { "data-key": `${event.time} ${event.trigger}` },
      h("div.title", h("strong", time(event.time)), h("span", event.trigger), h("span.faint", ago(event.time))),
      changes.slice(0, changesShown),
      changes.length > changesShown && h("details", h("summary", count(event.change_count - changesShown, "more change")), changes.slice(changesShown), more > 0 && h("p.faint", `and ${more} more`)));
  })), note && h("footer.faint", note));
}
