// Confirmations that say what a choice will do. The server works that out; this file only words it.

import { mapLimited, poll, post, runPath, withoutCommand } from "./api.js";
import { button, disclosure, fill, h, openDialog, show, toast } from "./dom.js";
import { count, notice, runHref } from "./format.js";
import { errorView, form, labelled, reasonBox, submit } from "./forms.js";
import { briefly } from "./values.js";

const MAX_LISTED = 20;
const OPEN_UP_TO = 5;

const COURSES = {
  fails: ["bad", "will stop and fail."],
  cancelled: ["bad", "will stop."],
  goes_on_and_fails: ["ask", "will go on with its other steps, and then end as failed."],
  pauses: ["ask", "will wait until someone resolves each step that needs attention."],
  replans: ["ask", "will ask the model for another plan. If it has none, the run fails and rolls back."],
  goes_on: ["idle", "will go on."],
  ended: ["idle", "will stay as it ended."],
  unknown: [
    "ask",
    "has no worker that answers, so nobody can say now what will follow. Your choice will be queued. " +
      "It may end the run and undo its writes.",
  ],
};

const EFFECTS = {
  repeated: ["write", "will be sent again"],
  undone: ["write", "will be undone"],
  in_doubt: ["write", "must be resolved by a person first"],
  kept: ["write", "will stay in effect"],
  remaining: ["step", "may still write"],
  left_out: ["item", "will be left out"],
  falls_back: ["step", "will take its fallback"],
  withdrawn: ["open request", "will be withdrawn"],
  skipped: ["step", "will not run"],
};

function entry(effect, item) {
  if (typeof item === "string") return h("li", h("code", item));
  const how = effect === "undone" ? item.undo && ` by ${item.undo}` : !item.undo && " cannot be undone";
  const when = effect === "repeated" && item.args && h("small", "last time ");
  return h(
    "li",
    h("code", item.step, " ", h("b", item.tool), " ", when, item.args && briefly(item.args)[0]),
    h("small", how),
  );
}

function effectView(effect, items) {
  const [noun, words] = EFFECTS[effect];
  const rest =
    items.length > MAX_LISTED && h("li.muted", `and ${(items.length - MAX_LISTED).toLocaleString()} more`);
  const list = () =>
    h(
      "ul",
      items.slice(0, MAX_LISTED).map((item) => entry(effect, item)),
      rest,
    );
  const open = noun === "write" || items.length <= OPEN_UP_TO;
  return disclosure(h("b", `${count(items.length, noun)} ${words}`), list, open);
}

/** The forecasts of one or more runs, summed up. */
function forecastView(forecasts) {
  function course([name, alike]) {
    if (name === "refused") return notice("bad", "This would be refused", alike[0].message);
    const subject =
      forecasts.length === 1 ? "The run" : alike.length === 1 ? "One run" : `Each of ${alike.length} runs`;
    return notice(COURSES[name][0], null, `${subject} ${COURSES[name][1]}`);
  }
  const all = (effect) => forecasts.flatMap((one) => one[effect]);
  const played = forecasts.every((one) => !["refused", "ended", "unknown"].includes(one.course));
  return [
    [...Map.groupBy(forecasts, (one) => one.course)].map(course),
    played &&
      !all("undone").length &&
      !all("repeated").length &&
      h("p", "Nothing will be undone or sent again."),
    Object.keys(EFFECTS).map((effect) => all(effect).length && effectView(effect, all(effect))),
  ];
}

async function forecastsOf(choices) {
  const found = await mapLimited(choices, ([run, choice]) => post(`${runPath(run)}/forecast`, choice));
  return found.map((one) => ({ ...one, message: one.message && withoutCommand(one.message) }));
}

/**
 * Ask for a confirmation. Its button appears only under the forecast of `choices`, pairs of run and choice.
 * The forecast is read again before `send` is called, and if it has changed the person is asked again.
 * `fields` gets the forecasts, and returns more content. `onRefusal` is called if the choice comes too late.
 */
export async function confirmChoice({
  title,
  lead,
  choices,
  fields,
  label,
  back = "Go back",
  tone = ".danger",
  send,
  onRefusal,
}) {
  const [told, body] = [
    h("div.stack.tight.forecast"),
    h("div", h("p.muted", "Working out what this will do…")),
  ];
  const leave = button(back, () => dialog.close());
  const buttons = h("div.row", leave);
  let seen;
  function tell(forecasts) {
    seen = forecasts;
    fill(told, forecastView(forecasts));
    const over = forecasts.every((one) => ["refused", "ended"].includes(one.course));
    if (over) onRefusal?.();
  }
  const gist = (forecasts) => JSON.stringify(forecasts.map((one) => [one.course, one.undone, one.repeated]));
  async function handleSubmit() {
    const [latest, before] = [await forecastsOf(choices), seen];
    if (gist(latest) !== gist(before)) {
      tell(latest);
      throw new Error(
        "The run has moved on, so nothing was sent. Read what will happen now, and choose again.",
      );
    }
    await send();
    dialog.close();
  }
  const dialog = openDialog(
    title,
    form(handleSubmit, h("h2", title), lead && h("p", lead), told, body, buttons),
  );
  try {
    tell(await forecastsOf(choices));
  } catch (error) {
    return fill(body, errorView(error));
  }
  const possible = seen.some((one) => one.course !== "refused");
  fill(body, possible && fields?.(seen));
  // The way back keeps its place and the focus, so a second click or Enter cannot confirm.
  if (possible) buttons.append(submit(label, "", `${tone}.apart`));
}

export function confirmCancel(run) {
  const reason = reasonBox();
  return confirmChoice({
    title: "Cancel this run?",
    choices: [[run, { choice: "cancel" }]],
    fields: () => labelled(["Reason ", h("small", "optional")], reason),
    label: "Cancel the run",
    back: "Keep it going",
    send: () =>
      post(`${runPath(run)}/cancel`, { reason: reason.value || null }).then(() =>
        toast("The run has been asked to cancel."),
      ),
  });
}

export const retryForecast = async (run) => (await forecastsOf([[run, { choice: "retry" }]]))[0];

/** A place for the Retry button. While a retry would be refused it has the reason, which a resolution may end. */
export function retryControl(run) {
  const [place, asking] = [h("div.retry"), new AbortController()];
  async function ask() {
    const { course, message } = await retryForecast(run);
    show(place, { message }, () =>
      course === "refused" ? h("small", message) : button("Retry", () => confirmRetry(run), ".primary"),
    );
    if (course !== "refused" || !place.isConnected) asking.abort();
  }
  poll(ask, 10000, asking.signal);
  return place;
}

function confirmRetry(run) {
  return confirmChoice({
    title: "Retry this run?",
    lead:
      "It continues as a new run, with your name and roles. Arguments are worked out from the plan again, " +
      "without earlier edits, so they may differ from last time. Approvals are asked for again.",
    choices: [[run, { choice: "retry" }]],
    label: "Retry the run",
    tone: ".primary",
    send: () => post(`${runPath(run)}/retry`, {}).then(({ id }) => (location.hash = runHref(id))),
  });
}
