// The card of one request. What it shows of the request is drawn once, and never changes.
// Only its foot does, within the room that it had: the controls give way to what became of the request.

import { hasVoted, namedIn, obstacleTo } from "./api.js";
import { button, fill, h, openDialog, section } from "./dom.js";
import { confirmChoice } from "./forecasts.js";
import { meta, notice, relativeTime } from "./format.js";
import { form, labelled, reasonBox, submit } from "./forms.js";
import { outcomeOf } from "./request-outcomes.js";
import { reviewView, stepBody } from "./revisions.js";
import { schemaForm } from "./schema-form.js";
import { diffView, exactText, longText, valueView } from "./values.js";

const ORIGINS = {
  input: (name) => (name ? `the input ${name}` : "the inputs"),
  step: (name) => `the result of ${name}`,
  task: (name) => `the model, in ${name}`,
  item: (name) => `the item ${name}`,
  model: () => "the model",
  plan: () => "the plan",
};
const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

export const descriptions = ({ description, tool, tool_description }) => [
  description && h("p.prose", longText(description)),
  tool_description && h("p.prose.muted", h("code", tool), ": ", longText(tool_description)),
];

/** A call's arguments, and under them where each came from. */
export function argumentsView({ tool, args, origins }, run, defaults = [], edits = []) {
  function source(name) {
    const edit = edits.findLast(({ before }) => !same(before[name], args[name]));
    const found = origins[name]?.map(({ kind, name }) => ORIGINS[kind](name)).join(" and ");
    return edit ? `an edit by ${edit.by}` : found;
  }
  const bySource = Map.groupBy(Object.keys(args ?? {}).filter(source), source);
  const line = ([from, names]) => h("li", h("code", exactText(names.join(", "))), ` from ${from}`);
  return section(
    tool ? ["Arguments of ", h("code", tool)] : "Details",
    valueView(args, run, defaults),
    bySource.size && h("ul.plain.origins", [...bySource].map(line)),
  );
}

function editsView({ args, run }, edits) {
  const view = ({ by, reason, at, before }, index) =>
    h(
      "div.edit.stack.tight",
      h("p", h("b", `Edited by ${by} `), relativeTime(at), reason && [": ", exactText(reason)]),
      diffView(before, edits[index + 1]?.before ?? args, run),
    );
  return edits.map(view);
}

function contentOf({ open: request, history, call, review }) {
  const { kind, run, args, block, prepared, defaults } = request;
  if (kind === "plan") return reviewView(review, run);
  if (kind === "question") return [descriptions(call), h("p.prose", longText(args.question))];
  const { description, ...rest } = block ?? {};
  return [
    descriptions(call),
    editsView(request, history.edits),
    !block && argumentsView(call, run, defaults, history.edits),
    block && Object.keys(args ?? {}).length && section("Given", valueView(args, run)),
    block && section("What the block will do", stepBody(rest, run)),
    prepared !== null && section("Preview", valueView(prepared, run)),
  ];
}

/** The arguments that the form changed. One that was emptied goes back to its default. */
function editsOf(schema, before, after) {
  const changed = [...new Set([...Object.keys(before), ...Object.keys(after)])].filter(
    (name) => !same(before[name], after[name]),
  );
  const edits = changed.map((name) => [name, name in after ? after[name] : schema.properties[name].default]);
  const [emptied] = edits.find(([, value]) => value === undefined) ?? [];
  if (emptied) throw new Error(`${emptied}: An edit can change this argument, but cannot leave it out.`);
  if (!edits.length) throw new Error("Nothing has been changed.");
  return Object.fromEntries(edits);
}

function openEditor(entry, { input_schema }, reason) {
  const { args, step, votes } = entry.request;
  // A server without the tool has no schema, and then each argument is typed as JSON.
  const schema = input_schema?.properties
    ? input_schema
    : { properties: Object.fromEntries(Object.keys(args).map((name) => [name, {}])) };
  const [fields, why] = [schemaForm(schema, args), Object.assign(reasonBox(), { value: reason })];
  async function handleSubmit() {
    const { outcome } = await entry.send("edit", {
      args: editsOf(schema, args, fields.read()),
      reason: why.value || null,
    });
    if (outcome === "repeat" && !entry.history?.closed)
      throw new Error("After validation, these arguments are the same as before.");
    dialog.close();
    if (outcome === "accepted") await entry.showSuccessor();
  }
  const advice = `Nothing runs yet. You will see the changes and the new preview, and can approve them then.`;
  const dialog = openDialog(
    `Edit ${step}`,
    form(
      handleSubmit,
      h("h2", "Edit ", h("code", step)),
      fields.element,
      labelled(["Why ", h("small", "optional, shown to the other approvers")], why),
      h("p.muted", advice, votes.length && " The approvals so far will no longer count."),
      h(
        "div.row",
        button("Discard edits", () => dialog.close()),
        submit("Save and preview", "", ".primary.apart"),
      ),
    ),
  );
}

function confirmRejection(entry, reason) {
  const { run, request, step, kind } = entry.request;
  return confirmChoice({
    title: kind === "plan" ? "Reject this plan?" : `Reject ${step}?`,
    choices: [[run, { choice: "reject", requests: [request], reason }]],
    fields: () => reason && h("p", "Your reason: ", exactText(reason)),
    label: "Reject",
    send: () => entry.send("reject", { reason }),
    onRefusal: () => entry.missed("reject"),
  });
}

function controls(entry, { call, review }) {
  const { kind, args, tool } = entry.request;
  const answer =
    kind === "question" && schemaForm(args.returns ?? { type: "string" }, undefined, "Your answer");
  const reason = reasonBox();
  const hint = answer
    ? "if you reject"
    : review?.source === "model"
      ? "a rejection with one asks for a new draft"
      : "optional";
  const editable = tool && Object.keys(call.input_schema?.properties ?? args ?? {}).length;
  async function handleSubmit() {
    if (!answer) return entry.send("approve", { reason: reason.value || null });
    const value = answer.read();
    if (typeof value === "string" && !value.trim() && !args.returns?.enum)
      throw new Error("The answer is empty. Give one, or reject the question.");
    return entry.send("answer", { value });
  }
  return form(
    handleSubmit,
    answer?.element,
    labelled(["Reason ", h("small", hint)], reason),
    h(
      "div.row",
      submit(answer ? "Answer" : "Approve", "", ".primary.final"),
      editable && button("Edit", () => openEditor(entry, call, reason.value)),
      button("Reject", () => confirmRejection(entry, reason.value || null), ".danger.apart"),
    ),
  );
}

export const outcomeView = ({ tone, title, detail }, ...more) =>
  h(
    `div.notice.outcome.${tone}`,
    { tabindex: 0 },
    h("strong", title),
    detail && h("span", exactText(detail)),
    more,
  );

/**
 * A card with a foot. `settle(content)` puts content in place of the controls, and keeps the card's height.
 */
export function decisionCard(classes, head, content, controls) {
  const foot = h("div.foot-room", { "aria-live": "polite" }, controls);
  const card = h(
    `article.card.decision.request.stack.tight${classes}`,
    { tabindex: -1 },
    head,
    content,
    foot,
  );
  card.settle = (...settled) => {
    const focused = foot.contains(document.activeElement);
    if (foot.offsetHeight) foot.style.height ||= `${foot.getBoundingClientRect().height}px`;
    card.classList.toggle("request", !settled.length);
    fill(foot, settled.length ? settled : controls);
    if (!settled.length) foot.style.height = "";
    if (focused) card.focus({ preventScroll: true });
  };
  return card;
}

const titleOf = ({ kind, step }) =>
  ({ question: ["Question from ", h("code", step)], plan: "Review the plan" })[kind] ?? [
    "Approve ",
    h("code", step),
  ];

function facts({ roles, by, barred, expires_at, opened_at }) {
  return meta(
    ["Asked ", relativeTime(opened_at)],
    by.length && `For ${namedIn(by, barred).join(" or ")}`,
    roles.length && `For the role ${roles.join(" or ")}`,
    !by.length && barred.length && `Not for ${barred.join(" or ")}`,
    expires_at && ["Expires ", relativeTime(expires_at)],
  );
}

/** `details` is what the server knows of the request. Call `refresh` when its entry has changed. */
export function requestCard(entry, details, context) {
  const { open: request, history } = details;
  const tally = request?.quorum > 1 && h("p.meta.tally");
  const { reversible = null } = request ?? {};
  const badge =
    reversible !== null &&
    h(`span.badge.${reversible ? "idle" : "bad"}`, reversible ? "Can be undone" : "Cannot be undone");
  const head = [h("header.row", h("h2", titleOf(history)), badge), context, request && facts(request), tally];
  const obstacle = request && obstacleTo(request);
  const foot =
    request && (obstacle ? notice("idle", "Not for you to decide", obstacle) : controls(entry, details));
  const card = decisionCard("", head, request && contentOf(details), foot);
  let shown = "null";
  card.refresh = () => {
    const { votes, quorum } = entry.request;
    if (tally && !entry.history?.closed)
      fill(tally, `${votes.length} of ${quorum} approvals`, votes.length && `: ${votes.join(", ")}`);
    if (tally && entry.history?.closed) fill(tally, `Needed ${quorum} approvals`);
    const outcome = outcomeOf(entry);
    const next =
      entry.history?.replaced_by && button("Show the edited request", entry.showSuccessor, ".link");
    const withdraw =
      !entry.history?.closed &&
      hasVoted(entry.request) &&
      button("Reject it after all", () => confirmRejection(entry, null), ".link");
    const state = JSON.stringify(outcome && [outcome, Boolean(next), Boolean(withdraw)]);
    if (state !== shown) card.settle(...(outcome ? [outcomeView(outcome, next || withdraw)] : []));
    shown = state;
  };
  card.refresh();
  return card;
}
