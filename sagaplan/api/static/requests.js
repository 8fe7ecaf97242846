// Cards for requests, and for calls that need attention. A request's card sends only its own request id.

import { mayControl, mayDecide, post, runPath } from "./api.js";
import { button, fill, h, section, show, sync } from "./dom.js";
import { count, icon, meta, notice, relativeTime } from "./format.js";
import { field, fields, form, labelled, submit } from "./forms.js";
import { planView, stepBody } from "./revisions.js";
import { longText, valueView } from "./values.js";

const FIRST_CARDS = 5;
const BATCH = 200;
const CLICK_GUARD_MILLISECONDS = 600;

function requestStatus({ quorum, votes, roles, expires_at, opened_at }) {
  return meta(
    ["Asked ", relativeTime(opened_at)],
    roles.length && `For ${roles.join(" or ")}`,
    quorum > 1 && `${votes.length} of ${quorum} approvals${votes.length ? `: ${votes.join(", ")}` : ""}`,
    expires_at && ["Expires ", relativeTime(expires_at)],
  );
}

/** New controls are disabled for a moment, so they do not catch a click meant for those they replaced. */
function brieflyDisabled(...content) {
  const node = h("fieldset.stack.tight", { disabled: true }, content);
  setTimeout(() => (node.disabled = false), CLICK_GUARD_MILLISECONDS);
  return node;
}

function controls(request, args) {
  const answer =
    request.kind === "question" && field("Your answer", request.args.returns ?? { type: "string" });
  const reason = h("textarea", { rows: 1, maxlength: 2000 });
  const accept = submit(answer ? "Answer" : "Approve", answer ? "answer" : "approve", ".primary");
  let edits = null;
  function toggleEditing(event) {
    const schemas = Object.entries(request.args).map(([name, value]) => [
      name,
      typeof value === "string" ? { type: "string" } : {},
    ]);
    edits = edits ? null : fields({ properties: Object.fromEntries(schemas) }, request.args);
    fill(args, edits?.node ?? valueView(request.args, request.run, request.defaults));
    event.currentTarget.textContent = edits ? "Discard edits" : "Edit";
    accept.textContent = edits ? "Approve with edits" : "Approve";
    args.querySelector("textarea")?.focus();
  }
  function handleSubmit(verdict) {
    const body = verdict === "answer" ? { value: answer.read() } : { reason: reason.value || null };
    if (verdict === "approve" && edits) body.args = edits.read();
    return post(`${runPath(request.run)}/${verdict}`, { request: request.request, ...body });
  }
  const editable = request.kind === "approval" && request.tool && Object.keys(request.args ?? {}).length;
  const buttons = h(
    "div.row",
    accept,
    editable && button("Edit", toggleEditing),
    submit("Reject", "reject", ".danger.apart"),
  );
  return form(
    handleSubmit,
    brieflyDisabled(answer ? answer.node : labelled(["Reason ", h("small", "optional")], reason), buttons),
  );
}

function requestCard(request) {
  const { kind, run, step, tool, prepared, reversible, block } = request;
  const [status, args] = [h("div"), h("div", valueView(request.args, run, request.defaults))];
  const heading = { question: ["Question from ", h("code", step)], plan: "Review the plan" }[kind];
  const reversibleBadge = h(
    `span.badge.${reversible ? "idle" : "bad"}`,
    reversible ? "Can be undone" : "Cannot be undone",
  );
  const card = h(
    "article.card.request.stack.tight",
    h(
      "header.row",
      icon("waiting"),
      h("h2", heading ?? ["Approve ", h("code", step)]),
      reversible !== null && reversibleBadge,
    ),
    status,
    kind === "question" && h("p.prose", longText(request.args.question)),
    kind === "plan" && planView(request.args, run),
    kind === "approval" && !block && section(tool ? ["Arguments of ", h("code", tool)] : "Details", args),
    block && Object.keys(request.args ?? {}).length && section("Given", args),
    block && section("What the block will do", stepBody(block, run)),
    prepared !== null && section("Preview", valueView(prepared, run)),
    mayDecide(request)
      ? controls(request, args)
      : notice("idle", null, "This is for somebody else to decide."),
  );
  card.update = (latest) => fill(status, requestStatus(latest));
  card.update(request);
  return card;
}

function batchForm({ run, ids }) {
  async function handleSubmit(verdict) {
    for (let at = 0; at < ids.length; at += BATCH) {
      await post(`${runPath(run)}/${verdict}`, { request: ids.slice(at, at + BATCH) });
    }
    return { message: `Decided ${count(ids.length, "request")}.` };
  }
  const shown = `the ${ids.length.toLocaleString()} shown`;
  return form(
    handleSubmit,
    brieflyDisabled(
      h("div.row", submit(`Approve ${shown}`, "approve"), submit(`Reject ${shown}`, "reject", ".danger")),
    ),
  );
}

/** The open requests of one run. Call `update` with them. */
export function requestList() {
  const [cards, rest, batch] = [h("div.stack"), h("div"), h("div")];
  const node = h("div.stack", cards, h("div.row.between", batch, rest));
  let limit = FIRST_CARDS;
  node.update = (requests) => {
    const shown = requests.slice(0, limit);
    const ids = shown.filter((one) => one.kind === "approval" && mayDecide(one)).map((one) => one.request);
    const showMore = () => ((limit += BATCH), node.update(node.requests));
    Object.assign(node, { requests, hidden: !requests.length }).lastChild.hidden =
      ids.length < 2 && !requests[limit];
    sync(cards, shown, (one) => one.request, requestCard);
    show(batch, ids.length > 1 && { run: shown[0].run, ids }, batchForm);
    show(rest, requests.length - shown.length, (left) =>
      button(`Show more (${left.toLocaleString()} left)`, showMore, ".link"),
    );
  };
  return node;
}

function choicesFor({ status, actions }, ended) {
  const compensationFailed = status === "compensation_failed";
  const outcomeUnknown = status === "unknown";
  return [
    actions.includes("retry") && ["retry", compensationFailed ? "Try the undo again" : "Try again"],
    ["done", compensationFailed ? "It is undone" : outcomeUnknown ? "It happened" : "Mark as done"],
    !compensationFailed && ["fail", outcomeUnknown ? "It did not happen" : "Let it fail"],
    !ended && (compensationFailed || outcomeUnknown) && ["abandon", "Leave it standing"],
  ].filter(Boolean);
}

export function attentionCard({ run, requester, step, ended }) {
  const result = field("Result, if it happened and the plan reads it", {});
  const reason = h("textarea", { rows: 1, maxlength: 2000 });
  function handleSubmit(action) {
    const given = action === "done" && result.changed() ? result.read() : null;
    return post(`${runPath(run)}/resolve`, {
      step: step.id,
      action,
      result: given,
      reason: reason.value || null,
      attention_id: step.attention_id,
    });
  }
  const advice = {
    unknown: [
      "Nobody knows whether this write took effect. Look, then say what you found.",
      step.actions.includes("retry") && " Trying again may repeat it.",
    ],
    compensation_failed: "This write could not be undone.",
  };
  const buttons = h(
    "div.row",
    choicesFor(step, ended).map(([action, label]) => submit(label, action)),
  );
  const inputs = [
    step.status !== "compensation_failed" && result.node,
    labelled(["Reason ", h("small", "optional")], reason),
  ];
  return h(
    "article.card.request.attention.stack.tight",
    h("header.row", icon("needs_attention"), h("h2", "Resolve ", h("code", step.id))),
    h("p", advice[step.status] ?? "This step failed, and the run is paused."),
    step.error && notice("bad", step.error.code, step.error.message),
    mayControl(requester)
      ? form(handleSubmit, brieflyDisabled(inputs, buttons))
      : notice("idle", null, `This is for ${requester} or an admin.`),
  );
}
