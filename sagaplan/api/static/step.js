// The panel that shows the details of one step, item or call.

import { get, runPath } from "./api.js";
import { button, fill, h, section, show, sync } from "./dom.js";
import { badge, count, duration, icon, meta, notice, relativeTime, statusLabel } from "./format.js";
import { errorView } from "./forms.js";
import { actionLabel, countByStatus } from "./graph.js";
import { valueView } from "./values.js";

const PAGE = 48;
const COMPENSATION_NOTICES = {
  compensating: ["undo", "Its write is being undone."],
  compensated: ["undo", "Its write was undone."],
  compensation_failed: ["bad", "Its write could not be undone."],
};

function summary({ step, inEffect }, choose) {
  const attempt = (one) =>
    h("li", h("b", `${one.phase} ${one.number}: `), h("code", one.code), " ", one.message);
  const compensationNotice =
    COMPENSATION_NOTICES[step.status] ?? (inEffect && ["ask", "Its write is, or may be, still in effect."]);
  const links = (ids) =>
    h(
      "div.row.chips",
      ids.map((id) => button(h("span", id), () => choose(id), ".chip")),
    );
  return h(
    "div.stack.tight",
    h("header.row.between", h("h2", h("code", step.id)), badge(step.status)),
    meta(
      actionLabel(step),
      step.attempts && count(step.attempts, "attempt"),
      step.started_at &&
        (step.ended_at
          ? duration(step.started_at, step.ended_at)
          : ["Started ", relativeTime(step.started_at)]),
    ),
    step.description && h("p.prose", step.description),
    step.reason && notice(step.degraded ? "ask" : "idle", step.degraded && "Fell back", step.reason),
    step.error && notice("bad", step.error.code, step.error.message),
    compensationNotice && notice(compensationNotice[0], null, compensationNotice[1]),
    step.failed_attempts.length &&
      section("Failed attempts", h("ul.plain", step.failed_attempts.map(attempt))),
    step.parent && section("Part of", links([step.parent])),
    step.needs.length && section("Waits for", links(step.needs)),
  );
}

function memberList(choose) {
  const [filters, items, rest] = [h("div.row.chips"), h("div.members"), h("div")];
  const node = section("Items and calls", h("div.stack.tight", filters, items, rest));
  let [limit, only, all] = [PAGE, null, []];
  const filter = ([status, number, on]) => {
    const toggle = () => (([only, limit] = [on ? null : status, PAGE]), node.update(all));
    return Object.assign(button(`${statusLabel(status)} ${number.toLocaleString()}`, toggle, ".chip"), {
      ariaPressed: on,
    });
  };
  const item = ([id, status, parent]) =>
    Object.assign(
      button([icon(status), h("span", id.slice(parent.length))], () => choose(id), ".chip"),
      { ariaLabel: `${id}, ${statusLabel(status)}` },
    );
  node.update = (members) => {
    all = members;
    if (!members.some((one) => one.status === only)) only = null;
    const wanted = members.filter((one) => !only || one.status === only);
    const showMore = () => ((limit += 10 * PAGE), node.update(all));
    node.hidden = !members.length;
    sync(
      filters,
      countByStatus(members).map((part) => [...part, part[0] === only]),
      ([status]) => status,
      filter,
    );
    sync(
      items,
      wanted.slice(0, limit).map((one) => [one.id, one.status, one.parent]),
      ([id]) => id,
      item,
    );
    show(rest, Math.max(wanted.length - limit, 0), (left) =>
      button(`Show more (${left.toLocaleString()} left)`, showMore, ".link"),
    );
  };
  return node;
}

export function stepPanel(run, choose, signal) {
  const [head, values] = [h("div"), h("div.stack.tight")];
  const node = h("section.card.detail.stack.tight", { "aria-label": "The chosen step", tabindex: -1 });
  let [shown, requested, members] = [null, null, null];
  async function load(step, snapshot) {
    requested = snapshot;
    const content = await get(`${runPath(run)}/steps/${encodeURIComponent(step.id)}`, signal).then(
      ({ args, result, status }) => [
        args !== null && section(Array.isArray(args) ? "Its list" : "Arguments", valueView(args, run)),
        (result !== null || status === "done") && section("Result", valueView(result, run)),
      ],
      errorView,
    );
    if (requested !== snapshot) return;
    fill(values, content);
    if (!Array.isArray(content)) requested = null;
  }
  node.update = (view, step) => {
    if (step.id !== shown) fill(node, head, (members = memberList(choose)), fill(values));
    shown = step.id;
    const inEffect = view.status !== "completed" && view.ended_at && view.standing.includes(step.id);
    show(head, { step, inEffect }, (item) => summary(item, choose));
    members.update(view.steps.filter((one) => one.parent === step.id));
    if (JSON.stringify(step) !== requested) load(step, JSON.stringify(step));
  };
  return node;
}
