import { h } from "./dom.js";
import { badge, count, empty, field, heading, healths, here, keyList, nodeLink, number, table, value } from "./parts.js";

export function nodes(view, query) {
  const shown = view.matched === view.total ? count(view.total, "node") : `${number(view.matched)} of ${count(view.total, "node")}`;
  return [
    heading("Nodes", h("p", { role: "status" }, shown)),
    h("section.card", filters(view, query), chips(view, query), list(view, query), pager(view)),
  ];
}

function filters(view, query) {
  const option = (health, label) => h("option", { value: health, selected: health === (query.get("health") ?? "") }, label);
  return h("div.filters",
    field("Search", "q", query.get("q"), { type: "search", placeholder: "a name, or a fact's value" }),
    h("div.where",
      field("Where", "where", query.get("where"), {
        class: "mono", placeholder: "gpu.count < 8 || !cni.ready", "aria-invalid": String(Boolean(view.where_error)), "aria-describedby": "where-note",
      }),
      h(view.where_error ? "p.note.error" : "p.note", { id: "where-note", role: "status" }, view.where_error ?? view.where_warning)),
    h("label.field", h("span", "Health"), h("select", { name: "health" }, option("", "Any"), Object.entries(healths).map(([health, { label }]) => option(health, label)))));
}

function chips(view, query) {
  const chip = (text, changes) => h("a.chip", { href: here(changes), "aria-label": `Remove ${text}` }, text, h("span", "×"));
  return h("div.chips",
    h("div", query.get("cause") && [h("span.faint", "Cause"), chip(query.get("cause"), { cause: null, page: null })],
      h("span.faint", "Columns"), view.columns.map((key) => chip(key, { column: view.columns.length > 1 ? view.columns.filter((other) => other !== key) : "" }))),
    h("form", h("span", view.columns.map((key) => h("input", { type: "hidden", name: "column", value: key }))),
      h("input", { name: "column", list: "keys", required: true, autocomplete: "off", placeholder: "any fact", "aria-label": "A fact to add as a column" }),
      h("button", "Add")),
    keyList(view.keys));
}

function list(view, query) {
  if (view.where_error) return empty("The expression has an error", "It takes the expressions of rules.");
  if (view.rows.length === 0) {
    return view.total === 0 ? empty("The fleet has no node") : empty("No node matches", h("a", { href: here({ q: null, where: null, health: null, cause: null }) }, "Clear the filters"));
  }
  const sort = query.get("sort") ?? "health";
  const column = (label, by) => h("th", { scope: "col", "aria-sort": sort === by ? "ascending" : sort === `-${by}` && "descending" },
    h("a", { href: here({ sort: sort === by ? `-${by}` : by, page: null }) }, label));
  const head = [column("Node", "name"), column("Health", "health"), ...view.columns.map((key) => column(key, `fact:${key}`)), "Why"];
  return table("Nodes", head, view.rows.map((row) =>
    h("tr", { "data-key": row.name }, h("th", { scope: "row" }, nodeLink(row.name)), h("td", badge(row.health)), row.values.map((text) => h("td.fact", value(text))),
      h("td.why", row.symptoms.map((symptom) => h("p", symptom.title, symptom.reason && h("span.faint", ` · ${symptom.reason}`)))))));
}

function pager({ page, pages }) {
  const step = (label, rel, to) => (to >= 1 && to <= pages ? h("a", { href: here({ page: to }), rel }, label) : h("span.faint", label));
  return pages > 1 && h("footer.pager", step("← Previous", "prev", page - 1), h("span", `Page ${page} of ${number(pages)}`), step("Next →", "next", page + 1));
}
