// What the views share.
import { h } from "./dom.js";

// Each health also has a sign of its own in style.css, so that none rests on colour.
export const healths = {
  fit: { label: "Fit", meaning: "no condition fails" },
  failing: { label: "Failing", meaning: "not cordoned" },
  cordoned: { label: "Cordoned", meaning: "gets no new work" },
  capped: { label: "Held back", meaning: "by the cap on cordons" },
  silent: { label: "Silent", meaning: "no heartbeat" },
  unknown: { label: "Unknown", meaning: "could not tell" },
};

export const number = (n) => n.toLocaleString("en");
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const natural = new Intl.Collator("en", { numeric: true }).compare;

export const sign = (health) => h(`span.sign.${health}`, { "aria-hidden": "true" });
export const badge = (health, label = healths[health].label) => h("span.badge", sign(health), label);
export const value = (text) => (text == null ? h("span.none", "none") : h("code", text === "" ? '""' : text));

export const link = (path, query) => `${path}?${new URLSearchParams(query)}`;
export const nodeLink = (name) => h("a", { href: link("/node", { name }) }, name);

// here returns this view's URL with some parameters replaced. A list repeats one, and null removes it.
export function here(changes) {
  const query = new URLSearchParams(location.search);
  for (const [name, values] of Object.entries(changes)) {
    query.delete(name);
    for (const text of [values ?? []].flat()) query.append(name, text);
  }
  return query.size > 0 ? `${location.pathname}?${query}` : location.pathname;
}

export function names(shown, total) {
  return h("p.names", shown.map(nodeLink), total > shown.length && h("span.faint", `and ${number(total - shown.length)} more`));
}

export function time(text) {
  const date = new Date(text);
  const today = date.toDateString() === new Date().toDateString();
  const shown = date.toLocaleString(undefined, { dateStyle: today ? undefined : "medium", timeStyle: "medium", hourCycle: "h23" });
  return h("time", { datetime: text, title: date.toString() }, shown);
}

export function ago(text) {
  const minutes = Math.floor((Date.now() - new Date(text)) / 60000);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${minutes} min ago`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} days ago`;
}

export const heading = (title, ...rest) => h("div.heading", h("h1", title), rest);
export const card = (title, aside, ...body) => h("section.card", { "data-key": title }, h("header", h("h2", title), aside), body);
export const empty = (title, ...text) => h("div.empty", h("strong", title), text.length > 0 && h("p", text));

export function table(label, head, rows) {
  const cells = head.map((cell) => (typeof cell === "string" ? h("th", { scope: "col" }, cell) : cell));
  return h("div.scroll", { tabindex: 0, role: "region", "aria-label": label }, h("table", h("thead", h("tr", cells)), h("tbody", rows)));
}

// field is an input whose text is the URL's parameter of that name.
export function field(label, name, text, attributes) {
  return h("label.field", h("span", label), h("input", { name, value: text ?? "", autocomplete: "off", autocapitalize: "off", spellcheck: "false", maxlength: 2000, ...attributes }));
}

export const keyList = (keys) => h("datalist", { id: "keys" }, keys.map((key) => h("option", { value: key })));

export function commands(list) {
  return h("ul.commands", list.map(({ purpose, line }) =>
    h("li", { "data-key": line }, h("span.faint", purpose),
      h("div", h("code", line), h("button", { type: "button", "data-copy": line, "aria-label": `Copy ${line}` }, "Copy")))));
}

// bar takes pairs of a health and a count. The same numbers are always in words beside it.
export function bar(parts) {
  return h("div.bar", { "aria-hidden": "true" }, parts.map(([health, n]) => n > 0 && h(`span.${health}`, { style: `flex-grow: ${n};` })));
}
