// The page that lists runs.

import { setQuery } from "./address.js";
import { fetchPages, poll, session } from "./api.js";
import { button, h, show, sync } from "./dom.js";
import { badge, duration, meta, relativeTime, runHref, titleOf } from "./format.js";
import { startBox } from "./starting.js";

const PAGE = 50;
const FILTERS = {
  All: [],
  Open: ["queued", "planning", "running", "waiting", "compensating", "needs_attention"],
  Completed: ["completed"],
  Failed: ["failed", "cancelled"],
};

export function runRow(run) {
  return h(
    "a.run",
    { href: runHref(run.id) },
    h(
      "div",
      h("b", titleOf(run).slice(0, 300)),
      meta(h("code", run.id), run.actor, run.status === "failed" && run.error?.code),
    ),
    badge(run.status),
    h(
      "div.times",
      relativeTime(run.created_at),
      h("small", run.ended_at && duration(run.created_at, run.ended_at)),
    ),
  );
}

/** `earlier` names the run that the start box follows up on or repeats, if there is one. */
export function runsPage(signal, query, earlier) {
  const [list, foot] = [h("div"), h("div.foot")];
  const search = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search goals, ids and error codes",
    maxlength: 200,
    value: query.get("search"),
    oninput: () => change(filter, 1),
  });
  const filters = Object.keys(FILTERS).map((name) => button(name, () => change(name, 1)));
  let filter = Object.keys(FILTERS).find((name) => name.toLowerCase() === query.get("filter")) ?? "All";
  let pages = Math.max(1, parseInt(query.get("pages")) || 1);
  function change(...state) {
    [filter, pages] = state;
    setQuery({ filter: filter !== "All" && filter.toLowerCase(), search: search.value, pages: pages > 1 && pages });
    for (const one of filters) one.ariaPressed = one.textContent === filter;
    refreshNow();
  }
  function showOlder() {
    // The older runs appear below this row, so Tab goes on to the first of them.
    list.lastChild.focus({ preventScroll: true });
    change(filter, pages + 1);
  }
  async function refresh() {
    const wanted = new URLSearchParams([
      ...FILTERS[filter].map((status) => ["status", status]),
      ["search", search.value],
    ]);
    const [runs, more] = await fetchPages(`v1/runs?${wanted}`, pages * PAGE, signal);
    const none =
      !runs.length && (search.value || filter !== "All" ? "No run matches." : "There are no runs yet.");
    sync(list, runs, (run) => run.id, runRow);
    show(foot, none || more, () => (none ? h("p.empty", none) : button("Show older runs", showOlder, ".link")));
  }
  const refreshNow = poll(refresh, 3000, signal);
  for (const one of filters) one.ariaPressed = one.textContent === filter;
  return h(
    "div.stack.narrow",
    session.me.toolbox && startBox(signal, earlier),
    h("div.row.between.listing", h("h1", "Runs"), h("div.row", search, h("div.segments", filters))),
    h("div.card.flush", list, foot),
  );
}
