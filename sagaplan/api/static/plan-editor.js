// A text box for a plan, with line numbers.

import { fill, h } from "./dom.js";

const EXAMPLE = "steps:\n  - id: first\n    tool: …\n    args: {…}";

export function planEditor(initial) {
  const text = h("textarea.code", {
    required: true,
    rows: 12,
    wrap: "off",
    spellcheck: "false",
    autocapitalize: "off",
    placeholder: EXAMPLE,
    "aria-label": "Plan, as YAML or JSON",
    oninput: () => mark([]),
    onscroll: () => (numbers.style.translate = `0 ${-text.scrollTop}px`),
  });
  const numbers = h("div");
  /** Number the lines, and highlight these. */
  function mark(lines) {
    const numbered = text.value.split("\n").map((_, index) => `${index + 1}\n`);
    for (const line of new Set(lines)) numbered[line - 1] &&= h("b", numbered[line - 1]);
    fill(numbers, lines.length ? numbered : numbered.join(""));
  }
  text.value = initial;
  mark([]);
  return { node: h("div.editor", h("div.gutter.code", { "aria-hidden": "true" }, numbers), text), text, mark };
}
