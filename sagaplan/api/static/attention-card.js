// The card of a call that needs attention, and the confirmation of each way to resolve it.

import { get, mayControl, post, runPath, session } from "./api.js";
import { button, h } from "./dom.js";
import { confirmChoice } from "./forecasts.js";
import { notice, statusLabel } from "./format.js";
import { labelled, reasonBox } from "./forms.js";
import { argumentsView, decisionCard, descriptions, outcomeView } from "./request-card.js";
import { schemaForm } from "./schema-form.js";

/** By status: the advice, and for each action its label and what it means for the call itself. */
const WORDS = {
  unknown: {
    advice: "Nobody knows whether this write took effect. Check the other system, then choose what happened.",
    done: ["It happened", "It counts as done, and is not sent again."],
    fail: ["It did not happen", "It counts as failed, with nothing to undo."],
    retry: ["Try again", "It is sent again. If it did happen, it may happen twice."],
    abandon: ["Leave it as it is", "Its outcome stays unknown, and it is never undone."],
  },
  compensation_failed: {
    advice: "This write could not be undone.",
    retry: ["Try the undo again", "Its compensation runs once more."],
    done: ["It is undone", "You have undone it by hand, or found it undone."],
    fail: ["It is not undone", "It stays in effect."],
    abandon: ["Leave it as it is", "It stays in effect."],
  },
  failed: {
    advice: "This step failed, and the run is paused.",
    retry: ["Try again", "The step runs once more."],
    done: ["Mark as done", "You have done its work by hand."],
    fail: ["Let it fail", "It stays failed."],
  },
};

/** The field for a result, which is behind a tick box unless the plan reads it. */
function resultField(schema, needed) {
  const fields = schemaForm(schema ?? {}, undefined, "Result");
  const given = h("input", {
    type: "checkbox",
    checked: needed,
    onchange: () => (fields.element.hidden = !given.checked),
  });
  fields.element.hidden = !needed;
  const lead = needed
    ? h("p", "The plan reads its result, so give that too.")
    : h("label.row", given, "Give its result");
  return { element: [lead, fields.element], read: () => (given.checked ? fields.read() : null) };
}

function confirmResolution({ run, step }, call, action, [label, meaning], onSent) {
  const reason = reasonBox();
  let result;
  function fields([{ needs_result }]) {
    const takesResult =
      action === "done" && step.status !== "compensation_failed" && call.result_schema?.type !== "null";
    result = (takesResult || needs_result) && resultField(call.result_schema, needs_result);
    return h(
      "div.stack.tight",
      result && result.element,
      labelled(["Reason ", h("small", "optional")], reason),
    );
  }
  async function send() {
    const said = { step: step.id, action, attention_id: step.attention_id, reason: reason.value || null };
    onSent(await post(`${runPath(run)}/resolve`, { ...said, result: result ? result.read() : null }));
  }
  const choices = [[run, { choice: "resolve", step: step.id, action }]];
  return confirmChoice({
    title: `${step.id}: ${label}`,
    lead: meaning,
    choices,
    fields,
    label: "Resolve",
    tone: ".primary",
    send,
  });
}

/** Call `close` with the step as it is now, once it no longer needs this attention. */
export async function attentionCard(subject) {
  const { run, requester, step, ended } = subject;
  const call = await get(`${runPath(run)}/calls/${encodeURIComponent(step.id)}`);
  const { advice, ...words } = WORDS[step.status] ?? WORDS.failed;
  // While the run lives, that choice would say the same as "Leave it as it is".
  if (!ended && step.status === "compensation_failed") delete words.fail;
  let mine;
  function choice([action, [label, meaning]]) {
    function onSent({ outcome }) {
      mine =
        outcome === "queued"
          ? ["ask", "Queued", `"${label}" waits for a worker to read it.`]
          : ["good", `Resolved by ${session.me.name}`, label];
      card.settle(outcomeView({ tone: mine[0], title: mine[1], detail: mine[2] }));
      if (outcome === "queued") mine = null;
    }
    return h(
      "li",
      button(label, () => confirmResolution(subject, call, action, [label, meaning], onSent)),
      h("small", meaning),
    );
  }
  const offered = Object.entries(words).filter(([action]) =>
    (ended ? ["done", "fail"] : step.actions).includes(action),
  );
  const card = decisionCard(
    ".attention",
    h("header.row", h("h2", "Resolve ", h("code", step.id))),
    [
      h("p", advice),
      descriptions(call),
      call.args !== null && argumentsView(call, run),
      step.error && notice("bad", step.error.code, step.error.message),
    ],
    mayControl(requester)
      ? h("ul.plain.choices", offered.map(choice))
      : notice("idle", null, `This is for ${requester} or an admin.`),
  );
  card.close = (now) => {
    const detail = now && `The step is now: ${statusLabel(now.status).toLowerCase()}.`;
    if (!mine) card.settle(outcomeView({ tone: "idle", title: "No longer waits for this choice", detail }));
  };
  return card;
}
