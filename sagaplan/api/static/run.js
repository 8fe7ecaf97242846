// The live page of one run. An event only triggers a new read, so the page never derives a status itself.

import { RECENT, activityLog } from "./activity.js";
import { setQuery } from "./address.js";
import { follow, get, mayControl, poll, runPath, session } from "./api.js";
import { button, disclosure, fill, h, section, show } from "./dom.js";
import { confirmCancel, retryControl } from "./forecasts.js";
import { badge, count, duration, hasEnded, meta, relativeTime, runHref, titleOf } from "./format.js";
import { errorView } from "./forms.js";
import { Graph } from "./graph.js";
import { markdown } from "./markdown.js";
import { failedItemsView, noticesView, waitsOf } from "./notices.js";
import { outcomeOf, outcomeView } from "./outcome.js";
import { RequestList } from "./requests.js";
import { sourceOf } from "./revisions.js";
import { planTab } from "./run-plan.js";
import { stepPanel } from "./step.js";
import { Tree, mostUrgent } from "./tree.js";
import { longText, valueView } from "./values.js";

const MAX_MARKDOWN = 50_000;

function heading(run) {
  const related = (words, id) => id && [words, h("a", { href: runHref(id) }, id)];
  const start = (screen, label) =>
    h("a.button", { href: `#/${screen}/${encodeURIComponent(run.id)}` }, label);
  const { model_calls, input_tokens, output_tokens } = run.usage;
  const canControl = mayControl(run.actor);
  return h(
    "header.heading",
    h(
      "div.stack.tight",
      h(
        "div.row",
        badge(run.status),
        run.failed_items && h("span.badge.bad", `${count(run.failed_items, "item")} left out`),
        h("code.muted", run.id),
      ),
      h("h1", longText(titleOf(run))),
    ),
    h(
      "div.row.actions",
      /^https?:\/\//.test(run.link) &&
        h("a.button", { href: run.link, target: "_blank", rel: "noreferrer" }, "Open in Temporal ↗"),
      session.me.toolbox && start("follow", "Follow up"),
      session.me.toolbox && hasEnded(run) && start("again", "Edit and run again"),
      canControl &&
        !hasEnded(run) &&
        run.status !== "compensating" &&
        button("Cancel", () => confirmCancel(run.id), ".danger"),
      canControl && ["failed", "cancelled"].includes(run.status) && !run.retried_as && retryControl(run.id),
    ),
    meta(
      [`Started by ${run.actor} `, relativeTime(run.created_at)],
      run.ended_at && `Took ${duration(run.created_at, run.ended_at)}`,
      run.schedule && ["From the schedule ", h("a", { href: "#/schedules" }, run.schedule)],
      sourceOf(run),
      model_calls && `${count(model_calls, "model call")}, ${count(input_tokens + output_tokens, "token")}`,
      related("Follows ", run.follows),
      related("Retry of ", run.retry_of),
      related("Retried as ", run.retried_as),
    ),
  );
}

function answerView(text) {
  const exact = () => h("p.prose", longText(text));
  if (text.length > MAX_MARKDOWN) return exact();
  const rendered = markdown(text);
  return [rendered, rendered.textContent !== text && disclosure(h("small", "The exact text"), exact)];
}

function resultCard({ id, result }) {
  const isAnswer =
    typeof result.answer === "string" && Object.keys(result).sort().join() === "answer,citations";
  const text = isAnswer ? result.answer : typeof result === "string" && result;
  return h(
    "section.card.result.stack.tight",
    h("h2", "Result"),
    text ? answerView(text) : valueView(result, id),
    isAnswer &&
      result.citations?.length &&
      section("Rests on", h("p", h("code", [result.citations].flat().join(", ")))),
  );
}

function tabs(panels, wanted) {
  const names = Object.keys(panels);
  const buttons = names.map((name, index) =>
    button(name, () => (setQuery({ tab: index && name.toLowerCase() }), open(name))),
  );
  function open(chosen) {
    for (const one of buttons) one.ariaPressed = one.textContent === chosen;
    for (const name of names) panels[name].hidden = name !== chosen;
  }
  open(names.find((name) => name.toLowerCase() === wanted) ?? names[0]);
  return h("section.card.board", h("div.tabs", buttons), Object.values(panels));
}

export function runPage(signal, query, id) {
  const [head, notes, outcome, failedItems, result, drawing, plans] = [
    h("div"),
    h("div"),
    h("div"),
    h("div"),
    h("div"),
    h("div"),
    h("div.padded", { tabindex: 0 }),
  ];
  const [graph, requests, log, detail] = [
    new Graph(choose, open),
    new RequestList(),
    activityLog(id, signal),
    stepPanel(id, choose, signal),
  ];
  const board = tabs({ Graph: drawing, Plan: plans, Activity: h("div.padded", log) }, query.get("tab"));
  const columns = h("div.columns", h("div.asks.stack", requests.node, result), board, detail);
  const page = h("div.stack", h("p.empty", "Loading…"));
  let [run, tree, chosen, revision] = [null, null, query.get("step"), undefined];

  function choose(step, reveal = true) {
    chosen = step;
    setQuery({ step });
    render();
    if (!detail.contains(document.activeElement) && !graph.node.contains(document.activeElement))
      detail.focus({ preventScroll: true });
    const { top } = detail.getBoundingClientRect();
    if (reveal && (top < 0 || top > innerHeight * 0.7)) scrollBy(0, top - innerHeight * 0.4);
  }

  /** Choose a step of the graph. Choosing a block for the second time goes inside it. */
  function open(step) {
    const inner = step === chosen && tree.entranceOf(step);
    choose(inner || step, !inner);
  }

  function render() {
    const { steps, approvals, questions, attention, standing, last_event, result: value, ...summary } = run;
    // Until the person chooses a step, the page shows the one that matters most.
    const step = tree.byId.get(chosen) ?? mostUrgent(tree.under(null));
    document.title = `${titleOf(run).slice(0, 60)} · sagaplan`;
    show(head, { ...summary, notes: null, failed_items: run.failed_items.length }, heading);
    const told = { error: run.error, notes: run.notes, waits: waitsOf(steps) };
    show(notes, (run.error || run.notes.length) && told, (one) => noticesView(one, choose));
    show(outcome, outcomeOf(run, tree), (facts) => outcomeView(facts, choose));
    show(failedItems, run.failed_items.length && run.failed_items, (items) => failedItemsView(items, choose));
    show(result, value !== null && { id, result: value }, resultCard);
    show(drawing, step ? "drawn" : run.status, () =>
      step ? graph.node : h("p.empty", hasEnded(run) ? "No step ran." : "There is no plan yet."),
    );
    detail.hidden = !step;
    if (step) graph.update(tree, step);
    if (step) detail.update(run, tree, step);
  }

  async function refresh() {
    const first = !run;
    try {
      run = await get(`${runPath(id)}?values=false`, signal);
    } catch (error) {
      if (first) fill(page, errorView(error), h("a", { href: "#/" }, "Back to the runs"));
      return;
    }
    tree = new Tree(run.steps, hasEnded(run));
    if (first) fill(page, head, notes, outcome, failedItems, columns);
    if (first)
      follow(
        id,
        Math.max(0, run.last_event - RECENT),
        (events) => (log.addEvents(events), refreshNow()),
        signal,
      );
    render();
    const latest = run.revision;
    if (latest !== revision) fill(plans, await planTab(id, signal));
    revision = latest;
    await requests.updateRun(run);
  }

  const refreshNow = poll(refresh, 10000, signal);
  return page;
}
