// A plan's dry run: which steps write, cannot be undone or will ask a person.

import { h, section, showMoreButton } from "./dom.js";
import { count } from "./format.js";
import { actionLabel } from "./graph.js";

const FIRST_ROWS = 25;

const mark = (tone, words) => h(`span.badge.${tone}`, words);

function gateMarks({ conditional, roles, quorum, named, not_requester }) {
  const what = quorum > 1 ? `${quorum} approvals` : "approval";
  const who = roles.length ? ` by ${roles.join(" or ")}` : "";
  return [
    mark("ask", `${conditional ? "May need" : "Needs"} ${what}${who}`),
    named && mark("ask", "Approvers named for each call"),
    not_requester && mark("ask", "Not by the requester"),
  ];
}

const undoWords = (name) => (name === "<lambda>" ? "Can be undone" : `Can be undone by ${name}`);

/** Badges for what a call of a tool does. `undo` is the name of its compensation. */
export function policyMarks({ effect, gate, undo }) {
  const isWrite = effect === "write";
  return [
    isWrite ? mark("busy", "Write") : mark("idle", "Read"),
    gate && gateMarks(gate),
    isWrite && (undo ? mark("undo", undoWords(undo)) : mark("bad", "Cannot be undone")),
  ];
}

/** Each step, and then those inside it, with names such as `people.account`. */
function flatten(steps, prefix = "") {
  return steps.flatMap((step) => [
    { ...step, id: prefix + step.id },
    ...flatten([...(step.steps ?? []), ...(step.fallback_steps ?? [])], `${prefix}${step.id}.`),
  ]);
}

const callsOf = (step) => [step.call, ...step.fallbacks].filter(Boolean);
const writes = (step) => callsOf(step).some((call) => call.effect === "write");
const isFinal = (step) => callsOf(step).some((call) => call.effect === "write" && !call.undo);
const asks = (step) => step.gated || step.kind === "ask" || callsOf(step).some((call) => call.gate);

function stepRow({ id, kind, call, fallbacks, gated, items, repeats }) {
  const times = repeats ? "repeats" : items === null ? "for each item" : items !== 1 && count(items, "time");
  return h(
    "li",
    h(
      "div.row",
      h("code", id),
      h("span.muted", actionLabel({ kind, tool: call?.tool }), times && `, ${times}`),
      call ? policyMarks(call) : gated && mark("ask", "Needs approval"),
    ),
    fallbacks.map((one) => h("div.row", h("span.muted", `If it fails: ${one.tool}`), policyMarks(one))),
  );
}

export function dryRunView({ steps }) {
  const all = flatten(steps);
  const rows = (some) => h("ul.plain.dry-run", some.map(stepRow));
  const [writing, final, asking] = [writes, isFinal, asks].map((test) => all.filter(test).length);
  const totals = [
    writing ? `${count(writing, "step")} can write.` : "No step calls a tool that writes.",
    final && `${count(final, "step")} cannot be undone.`,
    asking && `${count(asking, "step")} can ask a person.`,
  ];
  // In a long plan, no step that writes or asks is behind the button.
  const first = all.length > FIRST_ROWS ? all.filter((step) => writes(step) || asks(step)) : all;
  const rest = all.filter((step) => !first.includes(step));
  return section(
    "What it will do",
    h("p", totals.filter(Boolean).join(" ")),
    rows(first),
    rest.length && showMoreButton(`Show ${count(rest.length, "other step")}`, () => rows(rest)),
  );
}
