import { h } from "./dom.js";
import { badge, bar, commands, count, empty, heading, names, nodeLink, number, table, time } from "./parts.js";

const states = {
  complete: { health: "fit", label: "complete" },
  in_progress: { health: "running", label: "in progress" },
  erroring: { health: "failing", label: "failing" },
  waiting: { health: "silent", label: "waiting" },
};
const canaries = { running: "The canary is running.", awaiting_promotion: "The canary is complete, and waits to be promoted.", passed: "The canary has passed." };

export function rollouts(view, query, source) {
  const title = heading("Rollouts", view.rollouts.length > 0 && h("p", count(view.rollouts.length, "package")));
  if (source.kind !== "whorl") return [title, empty("A scheduler does not show rollouts", "Run ", h("code", "whorl ui"), " without -from, beside an agent of the fleet.")];
  if (view.error) return [title, empty("The rollouts cannot be read", h("code", view.error))];
  if (view.rollouts.length === 0) return [title, empty("There is no rollout", "Start one with ", h("code", "whorl rollout apply FILE"), ".")];
  return [title, view.rollouts.map(rollout)];
}

function headline(r) {
  if (r.counts.erroring) return badge("failing", "Failing");
  if (r.paused) return badge("capped", "Paused");
  if (r.canary === "awaiting_promotion") return badge("capped", "Awaits promotion");
  if (r.deleting) return badge("running", "Being removed");
  return r.done ? badge("fit", "Done") : badge("running", "In progress");
}

function rollout(r) {
  const counts = Object.entries(states).map(([state, look]) => ({ ...look, n: r.counts[state] ?? 0 }));
  const notes = [canaries[r.canary], r.undoes && `It takes back revision ${r.undoes}.`, r.config_pending && "A config update is pending."].filter(Boolean);
  return h("section.card.rollout", { "data-key": r.package },
    h("header", h("h2", `${r.package} ${r.version}`, headline(r)), h("span.faint", `revision ${r.revision} · ${count(r.budget, "node")} at a time`)),
    h("div.progress",
      h("p", h("strong", `${number(r.counts.complete ?? 0)} of ${number(r.total)} complete`), counts.slice(1).map(({ health, label, n }) => n > 0 && badge(health, `${number(n)} ${label}`))),
      bar(counts.map(({ health, n }) => [health, n])),
      notes.length > 0 && h("p", notes.join(" ")),
      r.waiting_for?.map((what) => h("p", h("span.faint", "Waiting for "), what)),
      r.too_old?.length > 0 && h("div", h("span.faint", "Too old a whorl to run it"), names(r.too_old.slice(0, 8), r.too_old.length))),
    h("div.split", h("div", nodeTable(r)), h("div", r.commands.length > 0 && commands(r.commands), history(r))));
}

function nodeTable(r) {
  if (r.total === 0) return empty("No node takes part");
  return [
    table(`Nodes of ${r.package}`, ["Node", "State", "Version", "Step"], r.nodes.map((n) =>
      h("tr", { "data-key": n.name },
        h("th", { scope: "row" }, nodeLink(n.name), n.canary && h("span.pill", "canary"), !n.live && h("span.pill", "silent")),
        h("td", badge(states[n.state]?.health ?? "unknown", states[n.state]?.label ?? n.state)), h("td.fact", n.version && h("code", n.version)),
        h("td.why", n.error ? [h("p", `${n.failed_step ?? n.stage}: ${n.error}`), n.failures > 1 && h("p.faint", `${n.failures} times in a row`)] : n.state !== "complete" && (n.running || n.stage))))),
    r.total > r.nodes.length && h("footer.faint", `and ${number(r.total - r.nodes.length)} more`),
  ];
}

function history(r) {
  if (r.history_error) return empty("The history cannot be read", h("code", r.history_error));
  return h("ol.timeline", { "aria-label": "History" }, (r.history ?? []).toReversed().map((revision) =>
    h("li", h("div.title", h("strong", `Revision ${revision.revision}`), h("span", revision.outcome), revision.time && h("span.faint", time(revision.time))),
      h("p.faint", [revision.change, revision.version].filter(Boolean).join(" · ")),
      revision.failures?.map((failure) => h("p", nodeLink(failure.node), ` ${failure.step}: ${failure.error}`)))));
}
