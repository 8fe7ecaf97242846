// The panel that shows the details of one step, item or call.

import { get, mayControl, post, runPath } from "./api.js";
import { button, fill, h, section, show, sync } from "./dom.js";
import { badge, count, duration, icon, meta, notice, relativeTime, runHref, statusLabel } from "./format.js";
import { errorView, form, submit } from "./forms.js";
import { actionLabel, countByStatus, memberNoun, timerLength } from "./graph.js";
import { waitTitle } from "./notices.js";
import { schemaForm } from "./schema-form.js";
import { fellBack, localName, neverStarted, shownStatus } from "./tree.js";
import { valueView } from "./values.js";

const PAGE = 48;
const COMPENSATION_NOTICES = {
  compensating: ["undo", "Its write is being undone."],
  compensated: ["undo", "Its write was undone."],
  compensation_failed: ["bad", "Its write could not be undone."],
};
const BLOCK_NOTICES = {
  compensating: ["undo", "Its writes are being undone."],
  compensated: ["undo", "Its writes were undone."],
  compensation_failed: ["bad", "Not all of its writes could be undone."],
};
const MEMBER_TITLES = { step: "Steps", round: "Rounds", item: "Items", call: "Items and calls" };

function timerNotice(step) {
  const end = new Date(new Date(step.started_at).getTime() + step.seconds * 1000);
  const until = step.status === "running" && [`, until ${end.toLocaleString()} (`, relativeTime(end.toISOString()), ")"];
  return notice("idle", null, `A wait of ${timerLength(step)}`, until, ".");
}

function progress(step) {
  const started = `${(step.total - step.not_started).toLocaleString()} of ${count(step.total, "item")} started`;
  const rest = `${step.not_started.toLocaleString()} ${neverStarted(step) ? "never started" : "still to come"}`;
  return notice("idle", null, `${started}; ${rest}.`);
}

function summary({ step, inEffect }, choose) {
  const attempt = (one) =>
    h("li", h("b", `${one.phase} ${one.number}: `), h("code", one.code), " ", one.message);
  const compensationNotice =
    (step.kind === "block" ? BLOCK_NOTICES : COMPENSATION_NOTICES)[step.status] ??
    (inEffect && ["ask", "Its write is, or may be, still in effect."]);
  const links = (ids) =>
    h(
      "div.row.chips",
      ids.map((id) => button(h("span", id), () => choose(id), ".chip")),
    );
  return h(
    "div.stack.tight",
    h("header.row.between", h("h2", h("code", step.id)), badge(shownStatus(step))),
    meta(
      actionLabel(step),
      step.attempts && count(step.attempts, "attempt"),
      step.started_at &&
        (step.ended_at
          ? duration(step.started_at, step.ended_at)
          : ["Started ", relativeTime(step.started_at)]),
    ),
    step.description && h("p.prose", step.description),
    step.awaits && notice("idle", waitTitle(step), step.waits_for),
    step.seconds !== null && step.started_at && timerNotice(step),
    step.not_started && progress(step),
    step.reason && notice(fellBack(step) ? "ask" : "idle", fellBack(step) && "Fell back", step.reason),
    step.error && notice("bad", step.error.code, step.error.message),
    step.error?.step?.startsWith(step.id) &&
      step.error.step !== step.id &&
      section("Failed at", links([step.error.step])),
    step.undone_by
      ? notice("undo", null, "The retry ", h("a", { href: runHref(step.undone_by) }, step.undone_by), " undid this.")
      : compensationNotice && notice(compensationNotice[0], null, compensationNotice[1]),
    step.failed_attempts.length &&
      section("Failed attempts", h("ul.plain", step.failed_attempts.map(attempt))),
    step.parent && section("Part of", links([step.parent])),
    step.needs.length && section("Comes after", links(step.needs)),
  );
}

/** A field that takes an item's number, since paging through thousands would take too long. */
function itemFinder(parent, tree, choose) {
  const number = h("input", {
    type: "number",
    min: 0,
    required: true,
    placeholder: "Number",
    "aria-label": "Number",
  });
  function handleSubmit() {
    const id = `${parent}[${number.valueAsNumber}]`;
    if (!tree().byId.has(id)) throw new Error(`${id} has not started, or does not exist.`);
    choose(id);
  }
  return form(handleSubmit, h("div.row.finder", number, submit("Go to it", "")));
}

function memberList(parent, tree, choose) {
  const [filters, items, rest] = [h("div.row.chips"), h("div.members"), h("div")];
  const finder = itemFinder(parent, tree, choose);
  const node = section("", h("div.stack.tight", filters, finder, items, rest));
  let [limit, only, all] = [PAGE, null, []];
  const filter = ([status, number, on]) => {
    const toggle = () => (([only, limit] = [on ? null : status, PAGE]), node.update(all));
    return Object.assign(button(`${statusLabel(status)} ${number.toLocaleString()}`, toggle, ".chip"), {
      ariaPressed: on,
    });
  };
  const item = ([id, status, name]) =>
    Object.assign(
      button([icon(status), h("span", name)], () => choose(id), ".chip"),
      { ariaLabel: `${id}, ${statusLabel(status)}` },
    );
  node.update = (members) => {
    all = members;
    const noun = memberNoun(tree().byId.get(parent), members);
    node.firstChild.textContent = MEMBER_TITLES[noun];
    items.classList.toggle("named", noun === "step");
    filters.hidden = noun === "step";
    finder.hidden = members.length <= PAGE || !["item", "round"].includes(noun);
    if (!members.some((one) => shownStatus(one) === only)) only = null;
    const wanted = members.filter((one) => !only || shownStatus(one) === only);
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
      wanted.slice(0, limit).map((one) => [one.id, shownStatus(one), localName(one)]),
      ([id]) => id,
      item,
    );
    show(rest, Math.max(wanted.length - limit, 0), (left) =>
      button(`Show more (${left.toLocaleString()} left)`, showMore, ".link"),
    );
  };
  return node;
}

function sendForm(run, step, schema) {
  const value = schemaForm(schema);
  const handleSubmit = () => post(`${runPath(run)}/send`, { step, value: value.read() });
  return section(
    "Send it yourself",
    form(handleSubmit, value.element, h("div.row", submit("Send", "", ".primary"))),
  );
}

/** The sections for what a call was given. A block is given its item, and a `receive` a schema. */
function givenView({ id, kind, args, awaits }, run, maySend) {
  if (Array.isArray(args)) return section("Its list", valueView(args, run));
  const isEmpty = (value) => !Object.keys(value ?? {}).length;
  if (kind === "block") return !isEmpty(args) && section("Given", valueView(args, run));
  if (kind !== "receive" || !args?.returns)
    return args !== null && section("Arguments", valueView(args, run));
  if (awaits === "callback" && maySend) return sendForm(run, id, args.returns);
  return !isEmpty(args.returns) && section("Expects", valueView(args.returns, run));
}

export function stepPanel(run, choose, signal) {
  const [head, values] = [h("div"), h("div.stack.tight")];
  const node = h("section.card.detail.stack.tight", { "aria-label": "The chosen step", tabindex: -1 });
  let [shown, requested, members, tree] = [null, null, null, null];
  async function load(step, snapshot, maySend) {
    requested = snapshot;
    const content = await get(`${runPath(run)}/steps/${encodeURIComponent(step.id)}`, signal).then(
      (call) => [
        givenView(call, run, maySend),
        (call.result !== null || call.status === "done") && section("Result", valueView(call.result, run)),
      ],
      errorView,
    );
    if (requested !== snapshot) return;
    fill(values, content);
    if (!Array.isArray(content)) requested = null;
  }
  node.update = (view, latest, step) => {
    tree = latest;
    if (step.id !== shown)
      fill(node, head, (members = memberList(step.id, () => tree, choose)), fill(values));
    shown = step.id;
    const inEffect = view.status !== "completed" && view.ended_at && view.standing.includes(step.id);
    show(head, { step, inEffect }, (item) => summary(item, choose));
    members.update(tree.under(step.id));
    if (JSON.stringify(step) !== requested) load(step, JSON.stringify(step), mayControl(view.actor));
  };
  return node;
}
