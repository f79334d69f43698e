import { h } from "./dom.js";
import { bar, card, count, empty, field, heading, healths, keyList, link, names, number, sign } from "./parts.js";

export function overview(view, query, source) {
  const limits = source.limits?.length > 0 && card("What this source cannot show", null, h("ul.limits", source.limits.map((text) => h("li", text))));
  if (view.total === 0) return [heading("Overview"), empty("The fleet has no node", "One shows here once its agent has joined or published."), limits];
  const counts = Object.keys(healths).map((health) => [health, view.counts[health] ?? 0]);
  return [
    heading("Overview", h("p", `${number(view.counts.fit ?? 0)} of ${count(view.total, "node")} fit`)),
    h("section.card.summary", { "aria-label": "Nodes by health" }, h("div.tiles", counts.map(([health, n]) => tile(health, n, source))), bar(counts)),
    h("div.columns", map(view, query), causes(view)),
    limits,
  ];
}

function tile(health, n, source) {
  const untold = health === "silent" && n === 0 && source.kind === "nomad";
  return h(n > 0 ? "a.tile" : "a.tile.zero", { href: link("/nodes", { health }) },
    h("span.badge", sign(health), healths[health].label), h("strong", untold ? "?" : number(n)), h("span.faint", untold ? "Nomad cannot tell" : healths[health].meaning));
}

function map(view, query) {
  const size = view.total <= 60 ? "large" : view.total <= 1000 ? "medium" : "small";
  const groupBy = field("Group by", "group", query.get("group") ?? view.group_by, { list: "keys", placeholder: "any fact", "data-empty": "" });
  // Where the map is longer than a screen, the groups with a node that is not fit come first.
  const allFit = (group) => group.healths.every((health) => health === "fit");
  const groups = size === "large" ? view.groups : view.groups.toSorted((a, b) => allFit(a) - allFit(b));
  return card("Map", [groupBy, keyList(view.keys)], h(`div.map.${size}${groups.length > 20 ? ".many" : ""}`, groups.map((group) => mapGroup(group, view.group_by, size))));
}

function mapGroup(group, key, size) {
  let title = group.value ?? (key ? `no ${key}` : "All nodes");
  if (group.other_values) title = count(group.other_values, "other value");
  const fit = group.healths.filter((health) => health === "fit").length;
  const cells = group.names.map((name, i) => {
    const label = `${name}: ${healths[group.healths[i]].label}`;
    const attributes = { href: `/node?name=${encodeURIComponent(name)}`, title: label, "aria-label": label, tabindex: i === 0 ? 0 : -1 };
    return h(`a.cell.${group.healths[i]}`, attributes, size === "large" && h("span", name));
  });
  return h("section", { "data-key": `group ${title}` },
    h("header", h("h3", title), h("span.faint", `${number(fit)} of ${number(cells.length)} fit`)), h("div.cells", cells));
}

// A group is one stop for Tab, and the arrows move within it.
export function moveInMap(event) {
  if (!event.target.matches(".cell")) return;
  const cells = [...event.target.parentNode.children];
  const at = cells.indexOf(event.target);
  const perRow = getComputedStyle(event.target.parentNode).gridTemplateColumns.split(" ").length;
  const to = { ArrowLeft: at - 1, ArrowRight: at + 1, ArrowUp: at - perRow, ArrowDown: at + perRow, Home: 0, End: cells.length - 1 }[event.key];
  if (!cells[to]) return;
  event.preventDefault();
  cells[to].focus();
}

function causes(view) {
  if (view.cause_count === 0) return card("Causes", null, empty("Nothing is failing", "Nodes that are not fit are listed here, by cause."));
  const shown = view.causes.length < view.cause_count ? `the first ${view.causes.length} of ${number(view.cause_count)}` : count(view.cause_count, "cause");
  return card("Causes", h("span.faint", shown), h("ul.rows.causes", view.causes.map((cause) =>
    h("li", { "data-key": cause.title },
      h("a.title", { href: link("/nodes", { cause: cause.title }) }, sign(cause.health), h("strong", cause.title), h("span.pill", count(cause.count, "node"))),
      cause.reasons.map((reason) => reason.text && h("p.reason", reason.text, cause.reason_count > 1 && h("span.faint", ` (${number(reason.count)})`))),
      cause.reason_count > cause.reasons.length && h("p.faint", `and ${count(cause.reason_count - cause.reasons.length, "other reason")}`),
      names(cause.names, cause.count)))));
}
