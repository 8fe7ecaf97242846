// The list of a run's events, newest first.

import { readEvents } from "./api.js";
import { button, disclosure, h, show, sync, toast } from "./dom.js";
import { statusLabel } from "./format.js";
import { valueView } from "./values.js";

export const RECENT = 200;

function describeEvent({ type, data }) {
  if (type === "run_started") return `Started by ${data.actor}`;
  if (type === "run_status" || type === "run_ended") return `Run: ${statusLabel(data.status).toLowerCase()}`;
  if (type === "request_closed") return `Request ${data.closure}`;
  if (type === "plan_confirmed") return `The planner kept the plan after seeing ${data.steps.join(", ")}`;
  if (type === "callback_awaited") return `Waits for a value: ${data.subject}`;
  if (type === "lock_awaited") return `Waits for a lock: ${data.reason}`;
  if (type === "lock_acquired") return `Locked ${data.names.join(", ")}`;
  if (type === "attention_withdrawn") return "No longer needs to be resolved, because the run has stopped";
  if (type === "plan_accepted" && data.reason === "outdated") {
    return "Plan revised, because its remaining steps depended on writes that were undone";
  }
  if (type === "decision" || type === "resolution") {
    return `${data.by ?? "Someone"}: ${data.message}${data.reason ? ` “${data.reason}”` : ""}`;
  }
  const words = type[0].toUpperCase() + type.slice(1).replaceAll("_", " ");
  return data.error ? `${words}: ${data.error.message}` : words;
}

function row(event) {
  const time = h(
    "time",
    { datetime: event.at },
    new Date(event.at).toLocaleTimeString([], { hour12: false }),
  );
  const summary = [time, " ", event.step && h("code", event.step), " ", describeEvent(event)];
  return h(
    "li",
    disclosure(summary, () => valueView(event.data, event.run)),
  );
}

export function activityLog(run, signal) {
  const [list, earlier, events] = [h("ol.plain.activity"), h("div"), new Map()];
  const node = h("div.stack.tight", list, earlier);
  let limit = RECENT;
  async function showMore(first) {
    limit += RECENT;
    try {
      const reading = new AbortController();
      const query = { after: Math.max(0, first - 1 - RECENT), follow: false };
      for await (const batch of readEvents(run, query, AbortSignal.any([signal, reading.signal]))) {
        node.addEvents(batch);
        if (batch.at(-1)?.number >= first) break;
      }
      reading.abort();
    } catch (error) {
      toast(error.message);
    }
  }
  node.addEvents = (batch) => {
    for (const event of batch) events.set(event.number, event);
    const numbers = [...events.keys()].sort((one, other) => other - one);
    for (const number of numbers.splice(limit)) events.delete(number);
    sync(
      list,
      numbers,
      (number) => number,
      (number) => row(events.get(number)),
    );
    show(earlier, numbers.at(-1) > 1 && numbers.at(-1), (first) =>
      button("Show earlier events", () => showMore(first), ".link"),
    );
  };
  return node;
}
