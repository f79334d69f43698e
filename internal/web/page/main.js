// Follows the URL, keeps its view current, and handles what the reader does.
import { h, patch } from "./dom.js";
import { empty, here, time } from "./parts.js";
import { drift } from "./drift.js";
import { node } from "./node.js";
import { nodes } from "./nodes.js";
import { moveInMap, overview } from "./overview.js";
import { rollouts } from "./rollouts.js";

const views = {
  "/": { data: "overview", title: "Overview", draw: overview },
  "/nodes": { data: "nodes", title: "Nodes", draw: nodes },
  "/node": { data: "node", tab: "/nodes", draw: node },
  "/drift": { data: "drift", title: "Drift", draw: drift },
  "/rollouts": { data: "rollouts", title: "Rollouts", draw: rollouts },
};
const sources = { whorl: "whorl", nomad: "Nomad", kubernetes: "Kubernetes" };
// The server answers within 15 s, even if it has nothing new.
const requestTimeout = 20000;
const retryPause = 1000;
const typingPause = 60;

const element = (id) => document.getElementById(id);
let following, typing, drawn, lastRead;
let lastInput = -Infinity;

// follow draws the URL's view, and again after each read of the fleet, until it is called again.
async function follow(afterDraw) {
  following?.abort();
  following = new AbortController();
  const { signal } = following;
  const view = views[location.pathname];
  const query = new URLSearchParams(location.search);
  document.title = `${view.title ?? query.get("name")} · whorl`;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.pathname === (view.tab ?? location.pathname) ? "page" : null;
  }

  for (let after = ""; !signal.aborted; ) {
    const reply = await ask(`/data/${view.data}?${query}&after=${encodeURIComponent(after)}`, signal);
    if (signal.aborted) return;
    after = reply.read ?? "";
    if (reply.source) element("source").textContent = `from ${sources[reply.source.kind]}`;
    if (reply.view) {
      lastRead = reply.read;
      setState("live", "Live");
      if (drawn !== view) element("view").replaceChildren();
      drawn = view;
      patch(element("view"), h("div", view.draw(reply.view, query, reply.source)));
      afterDraw?.();
      afterDraw = null;
    } else if (reply.reading) {
      setState("reading", "Reading", empty("Reading the fleet…", "It has not answered yet."));
    } else {
      const title = reply.source ? "The fleet cannot be read" : "The connection is lost";
      setState("lost", "Not connected", empty(title, h("code", reply.error),
        lastRead && ["What was read at ", time(lastRead), " is hidden, since it may no longer be true. "], "This page keeps trying."));
      await new Promise((resolve) => setTimeout(resolve, retryPause));
    }
    if (document.hidden && reply.view) return; // so that a forgotten tab costs the fleet nothing
  }
}

async function ask(url, signal) {
  try {
    const response = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(requestTimeout)]) });
    return response.headers.get("Content-Type") === "application/json" ? await response.json() : { error: await response.text() };
  } catch {
    return { error: '"whorl ui" does not answer. If it was started again, open the new URL that it printed.' };
  }
}

// The view is hidden rather than removed, so the reader's place is there when the fleet is back.
function setState(state, label, notice) {
  document.body.dataset.state = state;
  if (element("status").textContent !== label) element("status").textContent = label;
  patch(element("notice"), h("div", notice));
}

function go(url) {
  clearTimeout(typing);
  const sameView = new URL(url, location).pathname === location.pathname;
  history.replaceState({ scroll: scrollY }, "");
  history.pushState(null, "", url);
  follow(sameView ? null : () => {
    scrollTo(0, 0);
    element("view").focus({ preventScroll: true });
  });
}

addEventListener("click", async (event) => {
  const anchor = event.target.closest("a[href]");
  if (anchor?.matches(".skip")) {
    event.preventDefault();
    element("view").focus();
  } else if (anchor && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    go(anchor.href);
    if (anchor.rel === "next" || anchor.rel === "prev") scrollTo(0, 0);
  }
  const button = event.target.closest("[data-copy]");
  if (button) {
    getSelection().selectAllChildren(button.previousSibling); // to copy by hand, if the browser refuses
    await navigator.clipboard.writeText(button.dataset.copy);
    button.dataset.copied = "";
    setTimeout(() => delete button.dataset.copied, 1500);
  }
});

addEventListener("input", ({ target, timeStamp }) => {
  if (target.form) return; // it waits for Enter
  following?.abort();
  history.replaceState(null, "", here({ [target.name]: target.value || target.dataset.empty, page: null }));
  clearTimeout(typing);
  // Only a burst of keys waits for its end. A paste, a choice or a single key is asked for at once.
  if (timeStamp - lastInput < typingPause) typing = setTimeout(follow, typingPause);
  else follow();
  lastInput = timeStamp;
});

// The one form adds a column. Its hidden fields are those that are there already.
addEventListener("submit", (event) => {
  event.preventDefault();
  go(here({ column: [...new Set(new FormData(event.target).getAll("column").map((key) => key.trim()))] }));
  event.target.reset();
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    element("view").querySelector("input")?.focus();
  }
  moveInMap(event);
});

addEventListener("popstate", ({ state }) => {
  document.activeElement.blur();
  follow(() => state && scrollTo(0, state.scroll));
});

document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  if (document.body.dataset.state === "live") setState("resuming", "Reading");
  follow();
});

// The cookie has the token by now, and a URL that is passed on should not.
history.replaceState(null, "", here({ token: null }));
follow();
