// The three ways to say what to run: a playbook, a goal or a plan.
//
// Each is `{node, read, draft}`. `read()` gives its part of the request that starts the run, and `draft()`
// what may be kept of it, which is also what it is built from.

import { post } from "./api.js";
import { button, fill, h } from "./dom.js";
import { notice } from "./format.js";
import { labelled } from "./forms.js";
import { inputFields } from "./inputs.js";
import { planEditor } from "./plan-editor.js";

const TYPING_PAUSE_MILLISECONDS = 400;
const MAX_PATTERNS = 12;

export function playbookMode({ name, inputs } = {}, playbooks, hasModel) {
  const choice = h(
    "select",
    { onchange: choose },
    playbooks.map((one) => h("option", { value: one.name, selected: one.name === name }, one.name)),
  );
  const [about, forms] = [h("div.stack.tight"), new Map()];
  const chosen = () => playbooks[choice.selectedIndex];
  function choose() {
    const playbook = chosen();
    if (!forms.has(playbook)) {
      forms.set(playbook, inputFields(playbook.name === name ? inputs : {}));
      forms.get(playbook).declare(playbook.inputs);
    }
    const needsModel = playbook.uses_model && !hasModel;
    fill(
      about,
      h("p.prose", playbook.description ?? playbook.goal ?? playbook.matches[0]),
      needsModel && notice("ask", null, "A step of this playbook asks the model, and will fall back or fail."),
      forms.get(playbook).node,
    );
  }
  choose();
  return {
    node: h("div.stack.tight", labelled("Playbook", choice), about),
    read: () => ({ plan: chosen().plan, inputs: forms.get(chosen()).read() }),
    draft: () => ({ name: chosen().name, inputs: forms.get(chosen()).storable() }),
  };
}

export function goalMode({ goal = "" } = {}, playbooks, hasModel) {
  const text = h("textarea", {
    required: true,
    rows: 2,
    "aria-label": "Goal",
    placeholder: hasModel ? "What should be done? Say it in your own words." : "A goal that a playbook answers",
  });
  function use(pattern) {
    text.value = pattern;
    text.dispatchEvent(new Event("input", { bubbles: true }));
    text.focus();
    const slot = pattern.match(/\{[^{}]+\}/);
    if (slot) text.setSelectionRange(slot.index, slot.index + slot[0].length);
  }
  const patterns = [...new Set(playbooks.flatMap((one) => one.matches.slice(0, 1)))].slice(0, MAX_PATTERNS);
  const examples = h(
    "div.row.chips",
    h("small", "Playbooks answer:"),
    patterns.map((pattern) => button(h("span", pattern), () => use(pattern), ".chip")),
  );
  text.value = goal;
  const read = () => ({ goal: text.value });
  return { node: h("div.stack.tight", text, patterns.length && examples), read, draft: read };
}

export function planMode({ plan = "", inputs } = {}) {
  const [editor, fields] = [planEditor(plan), inputFields(inputs)];
  let [declaredFor, timer] = ["", null];
  async function findInputs() {
    const { value } = editor.text;
    if (value === declaredFor) return;
    const report = await post("v1/check", { plan: value });
    if (value !== editor.text.value) return;
    // While the text is not a plan at all, the fields stay as they are.
    if (report.inputs || !value.trim()) fields.declare(report.inputs ?? {});
    declaredFor = value;
  }
  // A failure here is reported when Check or Start asks again.
  const findQuietly = () => findInputs().catch(() => {});
  editor.text.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(findQuietly, TYPING_PAUSE_MILLISECONDS);
  });
  findQuietly();
  return {
    node: h("div.stack.tight", editor.node, fields.node),
    mark: editor.mark,
    async read() {
      await findInputs();
      return { plan: editor.text.value, inputs: fields.read() };
    },
    draft: () => ({ plan: editor.text.value, inputs: fields.storable() }),
  };
}
