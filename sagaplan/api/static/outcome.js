// What a run's status leaves unsaid: writes that stand or that a retry undid, items never started, and fallbacks.

import { button, h } from "./dom.js";
import { count, hasEnded, notice, runHref } from "./format.js";
import { fellBack, neverStarted } from "./tree.js";

const FIRST_LINKS = 20;
const MORE_LINKS = 500;

/** A link to each call, with a button that opens the rest. */
function callLinks(ids, choose, limit = FIRST_LINKS) {
  const links = ids.slice(0, limit).map((id) => button(h("code", id), () => choose(id), ".link"));
  function showRest({ currentTarget }) {
    const more = callLinks(ids.slice(limit), choose, MORE_LINKS);
    currentTarget.replaceWith(...more);
    more[0].focus();
  }
  return ids.length > limit ? [...links, button(`and ${count(ids.length - limit, "other")}`, showRest, ".link")] : links;
}

/** The facts for `outcomeView`, or null if there is nothing to say. */
export function outcomeOf(run, tree) {
  const idsOf = (steps) => steps.map((step) => step.id);
  const steps = [...tree.byId.values()];
  const undone = steps.filter((step) => step.undone_by && !tree.under(step.id).some((one) => one.undone_by));
  const facts = {
    standing: hasEnded(run) && run.status !== "completed" ? run.standing : [],
    undone: [...Map.groupBy(undone, (step) => step.undone_by)].map(([retry, some]) => [retry, idsOf(some)]),
    cutShort: steps.filter(neverStarted).map(({ id, total, not_started }) => ({ id, total, not_started })),
    fallbacks: idsOf(steps.filter(fellBack)),
  };
  return Object.values(facts).some((list) => list.length) ? facts : null;
}

export function outcomeView({ standing, undone, cutShort, fallbacks }, choose) {
  const listed = (tone, title, ids) => ids.length && notice(tone, title, h("div.row.links", callLinks(ids, choose)));
  const sum = (key) => cutShort.reduce((all, step) => all + step[key], 0);
  return h(
    "div.stack.tight",
    listed("ask", "Still in effect, or may be", standing),
    undone.map(([retry, ids]) => listed("undo", ["Undone by the retry ", h("a", { href: runHref(retry) }, retry)], ids)),
    listed(
      "idle",
      `${sum("not_started").toLocaleString()} of ${count(sum("total"), "item")} never started`,
      cutShort.map((step) => step.id),
    ),
    listed("ask", `${count(fallbacks.length, "call")} failed and fell back`, fallbacks),
  );
}
