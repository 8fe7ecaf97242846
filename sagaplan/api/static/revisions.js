// Displays a plan, and what changed in each revision of it.

import { disclosure, h, section } from "./dom.js";
import { dryRunView } from "./dry-run.js";
import { count, meta, relativeTime } from "./format.js";
import { longText, valueView } from "./values.js";

const OPEN_STEPS = 8;
const KIND_KEYS = ["task", "ask", "wait", "value", "receive"];

const actionOf = (step) =>
  step.tool ?? step.playbook ?? (step.steps ? "block" : KIND_KEYS.find((key) => key in step));

/** A step's own keys, and then the steps of its block and of its fallback. */
export function stepBody({ id, steps, ...own }, run) {
  const { steps: instead, ...fallback } = own.fallback ?? {};
  if (instead) own.fallback = fallback;
  if (instead && !Object.keys(fallback).length) delete own.fallback;
  const inner = (title, list) => list && h("div.inner", section(title, stepList(list, run)));
  return h(
    "div.stack.tight",
    Object.keys(own).length && valueView(own, run),
    inner(count(steps?.length ?? 0, "step"), steps),
    inner("If it fails", instead),
  );
}

/** `earlier` has the JSON of each step of the plan that this one revises, by id. */
function stepList(steps, run, earlier) {
  function stepView(step) {
    const change =
      earlier && (!earlier.has(step.id) ? "New" : earlier.get(step.id) !== JSON.stringify(step) && "Changed");
    const summary = [
      h("code", step.id),
      " ",
      h("span.muted", actionOf(step)),
      " ",
      change && h("span.badge.busy", change),
    ];
    return disclosure(
      summary,
      () => stepBody(step, run),
      earlier ? Boolean(change) : steps.length <= OPEN_STEPS,
    );
  }
  return h("div.stack.tight", steps.map(stepView));
}

/** `before` is the plan that this one revises. */
function planView({ steps, goal, reasoning, ...rest }, run, before) {
  const earlier = new Map(before?.steps.map((step) => [step.id, JSON.stringify(step)]));
  const dropped = [...earlier.keys()].filter((id) => !steps.some((step) => step.id === id));
  return h(
    "div.stack.tight",
    reasoning && section("Reasoning", h("p.prose", longText(reasoning))),
    section(count(steps.length, "step"), stepList(steps, run, before && earlier)),
    dropped.length && section("Dropped", h("p", h("code", dropped.join(", ")))),
    Object.keys(rest).length && section("The rest of the plan", valueView(rest, run)),
  );
}

/** A plan under review: the values that it will run with, its dry run, and its steps. */
export function reviewView({ plan: { inputs: declared, ...plan }, before, inputs, started, dry_run }, run) {
  return [
    Object.keys(inputs).length && section("Inputs", valueView(inputs, run)),
    started.length && h("p", "Already started: ", h("code", started.join(", "))),
    dry_run && dryRunView({ steps: dry_run.steps.filter((step) => !started.includes(step.id)) }),
    planView(plan, run, before),
  ];
}

export function sourceOf({ source }) {
  return (
    { given: "Given plan", model: "Planned by the model" }[source] ??
    source?.replace("playbook:", "Playbook ")
  );
}

export function revisionsView(revisions, run) {
  const view = (revision, index) =>
    h(
      "article.stack.tight",
      h("h2", revision.number ? `Revision ${revision.number}` : "First plan"),
      meta(sourceOf(revision), relativeTime(revision.at)),
      planView(revision.plan, run, revisions[index - 1]?.plan),
    );
  return h(
    "div.revisions",
    revisions.length ? revisions.map(view).reverse() : h("p.empty", "There is no plan yet."),
  );
}
