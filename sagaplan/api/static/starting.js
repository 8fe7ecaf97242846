// The box that starts a run.

import { post } from "./api.js";
import { button, fill, h } from "./dom.js";
import { count, notice, runHref } from "./format.js";
import { field, form, submit } from "./forms.js";

const HINTS = {
  goal: "What should be done? Say it in your own words.",
  plan: "steps:\n  - id: first\n    tool: …\n    args: {…}",
};

function newId() {
  return `run-${[...crypto.getRandomValues(new Uint8Array(5))].map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

function dryRun({ dry_run: { steps, no_return }, warnings }) {
  const gated = steps.filter((step) => step.gated).map((step) => step.id);
  const lines = [
    gated.length && `May wait for approval: ${gated.join(", ")}.`,
    no_return.length && `Cannot be undone: ${no_return.join(", ")}.`,
    ...warnings.map((warning) => `${warning.path}: ${warning.message}`),
  ].filter(Boolean);
  return notice(
    "good",
    `The plan passes the check: ${count(steps.length, "step")}`,
    lines.map((line) => h("p", line)),
  );
}

export function startBox(follows) {
  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && node.requestSubmit();
  const text = h("textarea", { required: true, onkeydown });
  const [review, checkResult, inputs] = [
    h("input", { type: "checkbox" }),
    h("div", { role: "status" }),
    field("Inputs", { type: "object" }),
  ];
  const check = submit("Check", "check");
  const modes = Object.keys(HINTS).map((name) =>
    button(name === "goal" ? "Goal" : "Plan", () => setMode(name)),
  );
  let mode;
  // The id is kept while the form is unchanged, so resubmitting after a lost reply starts no second run.
  let id = newId();
  function setMode(name) {
    [mode, id] = [name, newId()];
    modes.forEach((one) => (one.ariaPressed = one.textContent.toLowerCase() === name));
    Object.assign(text, {
      placeholder: HINTS[name],
      ariaLabel: name === "goal" ? "Goal" : "Plan, as YAML or JSON",
    });
    Object.assign(text, {
      rows: name === "goal" ? 2 : 9,
      className: name === "goal" ? "" : "code",
      spellcheck: name === "goal",
    });
    inputs.node.hidden = check.hidden = name === "goal";
    fill(checkResult);
  }
  async function handleSubmit(pressed) {
    const given = { [mode]: text.value, review: review.checked };
    fill(checkResult);
    if (pressed === "check") {
      const report = await post("v1/check", given);
      if (!report.ok) throw Object.assign(new Error(), { problem: { details: report } });
      return void fill(checkResult, dryRun(report));
    }
    if (mode === "plan" && inputs.changed()) given.inputs = inputs.read();
    location.hash = runHref((await post("v1/runs", { ...given, id, follows })).id);
  }
  const title = h(
    "h2",
    follows ? ["Follow up on ", h("a", { href: runHref(follows) }, follows)] : "Start a run",
  );
  const node = form(
    handleSubmit,
    h("div.row.between", title, h("div.segments", modes)),
    text,
    inputs.node,
    h(
      "div.row.between",
      h("label.row.muted", review, "Review the plan before it runs"),
      h("div.row", check, submit("Start", "start", ".primary")),
    ),
    checkResult,
  );
  node.classList.add("card");
  node.addEventListener("input", () => (id = newId()));
  setMode("goal");
  if (follows) requestAnimationFrame(() => text.focus());
  return node;
}
