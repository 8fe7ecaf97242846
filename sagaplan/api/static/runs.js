// The page that lists runs.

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

export function runsPage(signal, follows) {
  const [list, foot] = [h("div"), h("div.foot")];
  const search = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search goals and ids",
    maxlength: 200,
  });
  const filters = Object.keys(FILTERS).map((name) => button(name, () => ((filter = name), restart())));
  let [filter, wanted] = ["All", PAGE];
  function restart() {
    wanted = PAGE;
    for (const one of filters) one.ariaPressed = one.textContent === filter;
    refreshNow();
  }
  async function refresh() {
    const query = new URLSearchParams([
      ...FILTERS[filter].map((status) => ["status", status]),
      ["search", search.value],
    ]);
    const [runs, more] = await fetchPages(`v1/runs?${query}`, wanted, signal);
    const none =
      !runs.length && (search.value || filter !== "All" ? "No run matches." : "There are no runs yet.");
    sync(list, runs, (run) => run.id, runRow);
    show(foot, none || more, () =>
      none ? h("p.empty", none) : button("Show older runs", () => ((wanted += PAGE), refreshNow()), ".link"),
    );
  }
  const refreshNow = poll(refresh, 3000, signal);
  search.addEventListener("input", restart);
  restart();
  return h(
    "div.stack.narrow",
    session.me.toolbox && startBox(follows),
    h("div.row.between.listing", h("h1", "Runs"), h("div.row", search, h("div.segments", filters))),
    h("div.card.flush", list, foot),
  );
}
