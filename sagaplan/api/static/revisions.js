// Displays a plan, and what changed in each revision of it.

import { disclosure, h, section } from "./dom.js";
import { count, meta, relativeTime } from "./format.js";
import { longText, valueView } from "./values.js";

const OPEN_STEPS = 8;

/** `before` is the plan that this one revises. */
export function planView({ steps, goal, reasoning, ...rest }, run, before) {
  const earlier = new Map(before?.steps.map((step) => [step.id, JSON.stringify(step)]));
  const dropped = [...earlier.keys()].filter((id) => !steps.some((step) => step.id === id));
  function stepView(step) {
    const { id, ...body } = step;
    const change =
      before && (!earlier.has(id) ? "New" : earlier.get(id) !== JSON.stringify(step) && "Changed");
    const summary = [
      h("code", id),
      " ",
      h("span.muted", body.tool),
      " ",
      change && h("span.badge.busy", change),
    ];
    return disclosure(
      summary,
      () => valueView(body, run),
      before ? Boolean(change) : steps.length <= OPEN_STEPS,
    );
  }
  return h(
    "div.stack.tight",
    reasoning && section("Reasoning", h("p.prose", longText(reasoning))),
    section(count(steps.length, "step"), h("div.stack.tight", steps.map(stepView))),
    dropped.length && section("Dropped", h("p", h("code", dropped.join(", ")))),
    Object.keys(rest).length && section("The rest of the plan", valueView(rest, run)),
  );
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
