// What a person should know first about a run: its error, its failed items, and what it waits for.

import { button, h, showMoreButton } from "./dom.js";
import { count, notice } from "./format.js";
import { exactText } from "./values.js";

const FIRST_ITEMS = 3;
const MORE_ITEMS = 100;
const ITEM_CHARACTERS = 120;

const stepLink = (id, choose) => button(h("code", id), () => choose(id), ".link");

export const waitTitle = ({ awaits }) => (awaits === "lock" ? "Waits for a lock" : "Waits for a value");

/** The first waiting call of each step of the plan, with the number of the others. */
export function waitsOf(steps) {
  const waiting = steps.filter((step) => step.awaits);
  const alike = Map.groupBy(waiting, ({ id, awaits }) => `${awaits} ${id.replace(/\[\d+\]/g, "")}`);
  return [...alike.values()].map(([{ id, awaits, waits_for }, ...rest]) => ({
    id,
    awaits,
    waits_for,
    others: rest.length,
  }));
}

function failedRows(items, limit, choose) {
  function row({ id, item, error }) {
    const text = JSON.stringify(item);
    const brief = text.length > ITEM_CHARACTERS ? `${text.slice(0, ITEM_CHARACTERS)}…` : text;
    const where = error.step && error.step !== id && [" at ", stepLink(error.step, choose)];
    return h(
      "li",
      h("p", stepLink(id, choose), " ", h("code.muted", exactText(brief))),
      h("p", h("code", error.code), where, ": ", error.message),
    );
  }
  const rest = items.slice(limit);
  const label = `Show more (${rest.length.toLocaleString()} left)`;
  return [
    h("ul.plain.failed-items", items.slice(0, limit).map(row)),
    ...(rest.length ? [showMoreButton(label, () => failedRows(rest, MORE_ITEMS, choose))] : []),
  ];
}

export function failedItemsView(items, choose) {
  const title = `${count(items.length, "item")} failed and ${items.length > 1 ? "were" : "was"} left out`;
  return notice("bad", title, failedRows(items, FIRST_ITEMS, choose));
}

export function noticesView({ error, notes, waits }, choose) {
  // The run's notes tell of the same waits, in words for a terminal.
  const otherNotes = notes.filter((note) => !waits.some(({ id }) => note.startsWith(`${id} waits for a `)));
  const waitView = (wait) =>
    notice(
      "idle",
      waitTitle(wait),
      stepLink(wait.id, choose),
      wait.others && ` and ${wait.others.toLocaleString()} more`,
      `: ${wait.waits_for}`,
    );
  return h(
    "div.stack.tight",
    error && notice("bad", `${error.code}${error.step ? ` at ${error.step}` : ""}`, error.message),
    waits.map(waitView),
    otherNotes.map((note) => notice("idle", null, note)),
  );
}
