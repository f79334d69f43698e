import { h } from "./dom.js";
import { count, empty, field, heading, names, number, table, value } from "./parts.js";

export function drift(view, query) {
  const compared = `${count(view.facts, "fact")} across ${count(view.nodes, "node")}`;
  const more = view.difference_count - view.differences.length;
  return [
    heading("Drift", h("p", `${count(view.difference_count, "difference")} in ${compared}`),
      field("Prefixes", "prefix", query.get("prefix"), { class: "mono", placeholder: "gpu kernel" })),
    view.difference_count === 0 && empty("No differences", view.nodes < 2 ? "It takes two nodes to differ." : `There are none in ${compared}. Facts under unique are compared only if a prefix names them.`),
    view.differences.map(difference),
    more > 0 && h("p.faint", `There are ${number(more)} more. Narrow them by a prefix, or run "whorl fleet diff".`),
  ];
}

function difference(d) {
  const largest = d.groups.at(-1).count;
  const isOdd = (group) => group.count < largest;
  const head = d.groups.map((group) =>
    h(isOdd(group) ? "th.odd" : "th", { scope: "col" },
      h("p", h("strong", count(group.count, "node")), isOdd(group) && h("span.pill", group.count === 1 ? "odd one out" : "minority")),
      names(isOdd(group) ? group.names : group.names.slice(0, 3), group.count)));
  const rows = d.keys.map((key, i) => h("tr", h("th", { scope: "row" }, h("code", key)), d.groups.map((group) => h(isOdd(group) ? "td.odd" : "td", value(group.values[i])))));
  const hidden = [d.key_count > d.keys.length && count(d.key_count - d.keys.length, "more fact"), d.group_count > d.groups.length && count(d.group_count - d.groups.length, "more group")].filter(Boolean);
  return h("section.card.difference", { "data-key": d.keys[0], style: `--groups: ${d.groups.length};` },
    table(`Differences in ${d.keys[0]}`, [d.key_count > 1 ? `${number(d.key_count)} facts that differ together` : "Fact", ...head], rows),
    hidden.length > 0 && h("footer.faint", `Not shown: ${hidden.join(" and ")}.`));
}
