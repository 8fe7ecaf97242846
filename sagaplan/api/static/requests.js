// What waits for a person. A card belongs to one request id, and its buttons send that id.

import { mayDecide, maySteer, post, runPath } from "./api.js";
import { button, fill, h, section, show, sync } from "./dom.js";
import { count, icon, meta, notice, when } from "./format.js";
import { field, fields, form, labelled, submit } from "./forms.js";
import { planView } from "./revisions.js";
import { longText, valueView } from "./values.js";

const FIRST_CARDS = 5;
const BATCH = 200;
const SETTLE_MILLISECONDS = 600;

function standing({ quorum, votes, roles, expires_at, opened_at }) {
  return meta(
    ["Asked ", when(opened_at)],
    roles.length && `For ${roles.join(" or ")}`,
    quorum > 1 && `${votes.length} of ${quorum} approvals${votes.length ? `: ${votes.join(", ")}` : ""}`,
    expires_at && ["Expires ", when(expires_at)],
  );
}

/** Something that takes another's place must not catch a click that was meant for the other. */
function settling(...content) {
  const node = h("fieldset.stack.tight", { disabled: true }, content);
  setTimeout(() => (node.disabled = false), SETTLE_MILLISECONDS);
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
    fill(args, edits?.node ?? valueView(request.args, request.run));
    event.currentTarget.textContent = edits ? "Discard edits" : "Edit";
    accept.textContent = edits ? "Approve with edits" : "Approve";
    args.querySelector("textarea")?.focus();
  }
  function act(verdict) {
    const said = verdict === "answer" ? { value: answer.read() } : { reason: reason.value || null };
    if (verdict === "approve" && edits) said.args = edits.read();
    return post(`${runPath(request.run)}/${verdict}`, { request: request.request, ...said });
  }
  const editable = request.kind === "approval" && request.tool && Object.keys(request.args ?? {}).length;
  const buttons = h(
    "div.row",
    accept,
    editable && button("Edit", toggleEditing),
    submit("Reject", "reject", ".danger.apart"),
  );
  return form(
    act,
    settling(answer ? answer.node : labelled(["Reason ", h("small", "optional")], reason), buttons),
  );
}

function requestCard(request) {
  const { kind, run, step, tool, prepared, reversible } = request;
  const [status, args] = [h("div"), h("div", valueView(request.args, run))];
  const heading = { question: ["Question from ", h("code", step)], plan: "Review the plan" }[kind];
  const undo = h(
    `span.badge.${reversible ? "idle" : "bad"}`,
    reversible ? "Can be undone" : "Cannot be undone",
  );
  const card = h(
    "article.card.request.stack.tight",
    h(
      "header.row",
      icon("waiting"),
      h("h2", heading ?? ["Approve ", h("code", step)]),
      reversible !== null && undo,
    ),
    status,
    kind === "question" && h("p.prose", longText(request.args.question)),
    kind === "plan" && planView(request.args, run),
    kind === "approval" && section(tool ? ["Arguments of ", h("code", tool)] : "Details", args),
    prepared !== null && section("Preview", valueView(prepared, run)),
    mayDecide(request)
      ? controls(request, args)
      : notice("idle", null, "This is for somebody else to decide."),
  );
  card.update = (latest) => fill(status, standing(latest));
  card.update(request);
  return card;
}

function together({ run, ids }) {
  async function act(verdict) {
    for (let at = 0; at < ids.length; at += BATCH) {
      await post(`${runPath(run)}/${verdict}`, { request: ids.slice(at, at + BATCH) });
    }
    return { message: `Decided ${count(ids.length, "request")}.` };
  }
  const shown = `the ${ids.length.toLocaleString()} shown`;
  return form(
    act,
    settling(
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
    const widen = () => ((limit += BATCH), node.update(node.requests));
    Object.assign(node, { requests, hidden: !requests.length }).lastChild.hidden =
      ids.length < 2 && !requests[limit];
    sync(cards, shown, (one) => one.request, requestCard);
    show(batch, ids.length > 1 && { run: shown[0].run, ids }, together);
    show(rest, requests.length - shown.length, (left) =>
      button(`Show more (${left.toLocaleString()} left)`, widen, ".link"),
    );
  };
  return node;
}

function choicesFor({ status }, ended) {
  const undoing = status === "compensation_failed";
  const doubt = status === "unknown";
  return [
    !ended && ["retry", undoing ? "Try the undo again" : "Try again"],
    ["done", undoing ? "It is undone" : doubt ? "It happened" : "Mark as done"],
    !undoing && ["fail", doubt ? "It did not happen" : "Let it fail"],
    !ended && (undoing || doubt) && ["abandon", "Leave it standing"],
  ].filter(Boolean);
}

export function attentionCard({ run, requester, step, ended }) {
  const result = field("Result, if it happened and the plan reads it", {});
  const reason = h("textarea", { rows: 1, maxlength: 2000 });
  function act(action) {
    const given = action === "done" && result.changed() ? result.read() : null;
    return post(`${runPath(run)}/resolve`, {
      step: step.id,
      action,
      result: given,
      reason: reason.value || null,
    });
  }
  const advice = {
    unknown:
      "Nobody knows whether this write took effect. Look, then say what you found. Trying again may repeat it.",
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
    maySteer(requester)
      ? form(act, settling(inputs, buttons))
      : notice("idle", null, `This is for ${requester} or an admin.`),
  );
}
