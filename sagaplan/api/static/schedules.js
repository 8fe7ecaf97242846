// The page that lists the schedules, and pauses, resumes and triggers them.

import { get, poll, post } from "./api.js";
import { h, show } from "./dom.js";
import { badge, count, meta, notice, relativeTime, runHref, titleOf } from "./format.js";
import { errorView, form, submit } from "./forms.js";

function scheduleRow(schedule) {
  const { name, cron, timezone, state, actor, skipped, notes, last_run: last } = schedule;
  const [next] = schedule.next_times;
  async function act(action) {
    const result = await post(`v1/schedules/${encodeURIComponent(name)}/${action}`, {});
    if (action === "trigger") location.hash = runHref(result.id);
  }
  const toggle = state === "active" ? submit("Pause", "pause") : submit("Resume", "resume");
  return h(
    "article.entry.stack.tight",
    { "aria-label": name },
    h("h2", name),
    h("p.prose", titleOf(schedule)),
    meta(
      [h("code", cron), ` in ${timezone}`],
      state === "paused" ? h("strong", "Paused") : next && ["Next ", relativeTime(next)],
      `Acts for ${actor}`,
      skipped && `${count(skipped, "firing")} skipped`,
    ),
    last && h("p.row", badge(last.status), h("a", { href: runHref(last.id) }, `Last run: ${last.id}`)),
    notes.map((note) => notice("ask", null, note)),
    form(act, h("div.row", toggle, submit("Start a run now", "trigger"))),
  );
}

export function schedulesPage(signal) {
  const list = h("div.card.flush");
  const none = () =>
    h("p.empty", "No schedule acts for you. An operator adds one with ", h("code", "sagaplan schedule add"), ".");
  async function refresh() {
    try {
      const schedules = await get("v1/schedules", signal);
      show(list, schedules, () => (schedules.length ? h("div", schedules.map(scheduleRow)) : none()));
    } catch (error) {
      if (!list.querySelector(".entry")) show(list, error.message, () => errorView(error));
    }
  }
  poll(refresh, 5000, signal);
  return h("div.stack.narrow", h("h1", "Schedules"), list);
}
