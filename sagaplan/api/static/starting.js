// The box that starts a run.

import { get, poll, post, runPath, session } from "./api.js";
import { button, fill, h } from "./dom.js";
import { draftStore } from "./drafts.js";
import { dryRunView } from "./dry-run.js";
import { count, notice, runHref } from "./format.js";
import { errorView, form, submit } from "./forms.js";
import { goalMode, planMode, playbookMode } from "./start-modes.js";

const MODES = { Playbook: playbookMode, Goal: goalMode, Plan: planMode };

function newId() {
  return `run-${[...crypto.getRandomValues(new Uint8Array(5))].map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

const runLink = (id) => h("a", { href: runHref(id) }, id);

/**
 * Start a run, and return word of what happened if that is not certain.
 * Until a start is confirmed, its id is kept under `identity`, so entering it again starts no second run.
 */
async function startOnce(request, identity) {
  const store = draftStore("unconfirmed");
  const earlier = store.load()?.[identity];
  const id = earlier ?? newId();
  store.save({ ...store.load(), [identity]: id });
  const settle = () => store.save({ ...store.load(), [identity]: undefined });
  try {
    await post("v1/runs", { ...request, id });
    settle();
    return { id };
  } catch (error) {
    if (error.problem?.code === "RUN_ID_TAKEN") {
      settle();
      const words = ["An earlier start went through as ", runLink(id), ". Start again only for a second run."];
      return { word: notice("ask", "Not started again", words) };
    }
    if (error.status < 500 && !earlier) settle();
    if (error.status < 500) throw error;
    const found = await get(`v1/runs?id=${id}`).catch(() => null);
    const safe = "Pressing Start again is safe: it cannot start a second run.";
    if (!found) return { word: notice("ask", "It may have started", `${error.message} ${safe}`) };
    if (!found.length) return { word: notice("bad", "Not started", `${error.message} ${safe}`) };
    const queued = [" is recorded, and starts once Temporal can be reached. ", safe];
    return { word: notice("ask", "The run is queued", runLink(id), queued) };
  }
}

function verdictView({ dry_run, warnings }) {
  const lines = warnings.map(({ line, path, message }) =>
    h("li", h("code", line ? `line ${line}, ${path}: ` : `${path}: `), message),
  );
  return h(
    "div.stack.tight",
    notice("good", `The plan passes the check: ${count(dry_run.steps.length, "step")}`),
    lines.length && notice("ask", count(lines.length, "warning"), h("ul", lines)),
    dryRunView(dry_run),
  );
}

function noModelNotice(playbooks) {
  const choices = playbooks.length ? "Choose a playbook, or write a plan." : "Write a plan instead.";
  return notice("ask", "No model is set on this server", `A goal in your own words needs one. ${choices}`);
}

function startForm({ title, draft, store, playbooks, follows }, signal) {
  const { has_model: hasModel } = session.me;
  const names = Object.keys(MODES).filter((name) => name !== "Playbook" || playbooks.length);
  const [body, verdict, built] = [h("div"), h("div", { role: "status" }), {}];
  const review = h("input", { type: "checkbox", checked: Boolean(draft.review) });
  const check = submit("Check", "check");
  const switches = names.map((name) => button(name, () => (setMode(name), clearVerdict())));
  let [mode, edits, hasStarted] = [null, 0, false];

  function setMode(name) {
    mode = name;
    for (const one of switches) one.ariaPressed = one.textContent === name;
    fill(body, (built[name] ??= MODES[name](draft[name], playbooks, hasModel)).node);
    check.hidden = name === "Goal";
  }

  function clearVerdict() {
    edits += 1;
    fill(verdict);
    fill(node.querySelector(":scope > [role=alert]"));
  }

  async function runCheck(request) {
    const [before, report] = [edits, await post("v1/check", request)];
    if (edits !== before) return;
    if (!report.ok) throw Object.assign(new Error(), { problem: { details: report } });
    fill(verdict, verdictView(report));
  }

  async function start(request) {
    // What is typed a second time seldom has the same spacing.
    const identity = JSON.stringify([built[mode].draft(), follows]).replace(/\s|\\n/g, "");
    const { id, word } = await startOnce(request, identity);
    if (!id) return void fill(verdict, word);
    hasStarted = true;
    store.clear();
    location.hash = runHref(id);
  }

  async function handleSubmit(pressed) {
    fill(verdict);
    const request = { ...(await built[mode].read()), review: review.checked };
    try {
      await (pressed === "check" ? runCheck(request) : start({ ...request, follows }));
    } catch (error) {
      built[mode].mark?.(error.problem?.details?.problems?.map((problem) => problem.line) ?? []);
      throw error;
    }
  }

  function saveDraft() {
    if (hasStarted) return;
    const typed = Object.entries(built).map(([name, one]) => [name, one.draft()]);
    store.save({ ...draft, ...Object.fromEntries(typed), mode, review: review.checked });
  }

  const node = form(
    handleSubmit,
    h("div.row.between", h("h2", title), h("div.segments", switches)),
    !hasModel && noModelNotice(playbooks),
    body,
    h(
      "div.row.between",
      h("label.row.muted", review, "Review the plan before it runs"),
      h("div.row", check, submit("Start", "start", ".primary")),
    ),
    verdict,
  );
  node.addEventListener("input", clearVerdict);
  // Adding an item to a list, or removing one, is a click and no input.
  body.addEventListener("click", (event) => event.target.closest("button") && clearVerdict());
  node.addEventListener("keydown", (event) => {
    const isShortcut = event.ctrlKey || event.metaKey;
    // On a tick box, Enter would press the form's first button, even a hidden one.
    if (event.key !== "Enter" || !(isShortcut || event.target.type === "checkbox")) return;
    event.preventDefault();
    if (isShortcut) node.requestSubmit();
    else event.target.click();
  });
  signal.addEventListener("abort", saveDraft);
  addEventListener("pagehide", saveDraft, { signal });
  setMode([draft.mode, hasModel ? "Goal" : "Playbook", "Plan"].find((name) => names.includes(name)));
  return node;
}

/** The draft that repeats an earlier run. A model's plan is offered too, but its goal comes first. */
async function draftOf(id, signal) {
  const [[run], { yaml, inputs, review }] = await Promise.all([
    get(`v1/runs?id=${encodeURIComponent(id)}`, signal),
    get(`${runPath(id)}/plan`, signal),
  ]);
  return {
    mode: yaml && run.source !== "model" ? "Plan" : "Goal",
    Goal: { goal: run.goal ?? "" },
    Plan: { plan: yaml ?? "", inputs },
    review,
  };
}

/** `follows` is a run to follow up on, and `again` one to edit and run again. */
export function startBox(signal, { follows, again }) {
  const [box, loaded] = [h("section.card.start", { "aria-label": "Start a run" }), new AbortController()];
  const store = draftStore([follows, again]);
  const title =
    (follows && ["Follow up on ", runLink(follows)]) ||
    (again && ["Edit and run again: ", runLink(again)]) ||
    "Start a run";
  async function load() {
    try {
      const playbooks = await get("v1/playbooks", signal);
      const draft = store.load() ?? (again ? await draftOf(again, signal) : { mode: follows && "Goal" });
      fill(box, startForm({ title, draft, store, playbooks, follows }, signal));
      if (follows || again) box.querySelector("textarea")?.focus();
      loaded.abort();
    } catch (error) {
      fill(box, errorView(error));
    }
  }
  poll(load, 3000, AbortSignal.any([signal, loaded.signal]));
  return box;
}
