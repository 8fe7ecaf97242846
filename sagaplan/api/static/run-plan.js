// The Plan tab of a run: the values of its inputs, its revisions, and the plan as YAML.

import { get, runPath } from "./api.js";
import { button, h, section, toast } from "./dom.js";
import { revisionsView } from "./revisions.js";
import { valueView } from "./values.js";

function yamlView(yaml) {
  const text = h("pre.code", yaml);
  const shown = h("details", h("summary", "The plan as YAML"), text);
  async function copy() {
    try {
      await navigator.clipboard.writeText(yaml);
      toast("Copied the plan.");
    } catch {
      // A page on plain HTTP has no clipboard.
      shown.open = true;
      getSelection().selectAllChildren(text);
      toast("The plan is selected. Copy it with your browser.");
    }
  }
  return h("div.stack.tight", h("div.row", button("Copy as YAML", copy)), shown);
}

export async function planTab(run, signal) {
  const [revisions, { yaml, inputs, defaults }] = await Promise.all(
    ["revisions", "plan"].map((part) => get(`${runPath(run)}/${part}`, signal)),
  );
  // The inputs' defaults would read as the values that ran.
  for (const { plan } of revisions) delete plan.inputs;
  return h(
    "div.stack",
    yaml && yamlView(yaml),
    Object.keys(inputs).length && section("Inputs", valueView(inputs, run, defaults)),
    revisionsView(revisions, run),
  );
}
