// Forms, their error messages, and controls that are built from a JSON Schema.

import { parse } from "./api.js";
import { fill, h, toast } from "./dom.js";
import { notice } from "./format.js";

export function errorView(error) {
  const problems = error.problem?.details?.problems;
  if (!problems?.length) return notice("bad", null, error.message);
  const formatLocation = ({ line, path }) => [line && `line ${line}`, path].filter(Boolean).join(", ");
  const listed = problems.map((item) =>
    h("li", formatLocation(item) && h("code", `${formatLocation(item)}: `), item.message),
  );
  return notice("bad", problems.length > 1 ? `${problems.length} problems` : "A problem", h("ul", listed));
}

/**
 * A form that allows one submission at a time, and shows its error if it fails.
 * `handleSubmit` receives the value of the button that was pressed.
 */
export function form(handleSubmit, ...content) {
  const errorBox = h("div", { role: "alert" });
  let busy = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    node.ariaBusy = busy = true;
    fill(errorBox);
    try {
      const result = await handleSubmit(event.submitter?.value);
      if (result?.message) toast(result.message);
    } catch (error) {
      // The form may be gone by now, if somebody else decided the request first.
      if (node.isConnected) fill(errorBox, errorView(error));
      else toast(error.message);
    }
    node.ariaBusy = busy = false;
    dispatchEvent(new Event("acted"));
  }
  const node = h("form.stack.tight", { onsubmit }, content, errorBox);
  return node;
}

export const submit = (label, value, classes = "") => h(`button${classes}`, { value }, label);
export const reasonBox = (maxlength = 2000) => h("textarea", { rows: 1, maxlength });
export const labelled = (label, control) => h("label.field", h("span", label), control);

function readJson(label, text) {
  try {
    return parse(text);
  } catch {
    throw new Error(`${label} must be JSON, such as 12, true, "text" or [1, 2].`);
  }
}

/** A control for a JSON Schema. `read()` returns its value, and `changed()` whether it was edited. */
export function field(label, schema, initial) {
  if (schema.type === "object" && schema.properties) return fields(schema);
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
  const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const isText = schema.type === "string";
  const text = isText ? (initial ?? "") : (JSON.stringify(initial, null, 2) ?? "");
  const control = choices
    ? h(
        "select",
        h("option", { value: "" }, "Choose…"),
        choices.map((item, value) => h("option", { value }, plain(item))),
      )
    : h("textarea.code", {
        rows: Math.min(text.split("\n").length + Math.floor(text.length / 50), 10),
        spellcheck: "false",
      });
  control.value = choices ? "" : text;
  const before = control.value;
  function read() {
    if (!choices) return isText ? control.value : readJson(label, control.value);
    if (!control.value) throw new Error(`Choose a value for ${label}.`);
    return choices[control.value];
  }
  const hint = choices || isText ? null : h("small", ` ${schema.type ?? "JSON"}`);
  return { node: labelled([label, hint], control), read, changed: () => control.value !== before };
}

/** One control for each property. `read()` leaves out those that are optional and were not edited. */
export function fields({ properties, required = [] }, initial = {}) {
  const parts = Object.entries(properties).map(([name, schema]) => [
    name,
    field(name, schema, initial[name]),
  ]);
  const given = () => parts.filter(([name, part]) => part.changed() || required.includes(name));
  return {
    node: h(
      "div.stack.tight",
      parts.map(([, part]) => part.node),
    ),
    read: () => Object.fromEntries(given().map(([name, part]) => [name, part.read()])),
    changed: () => parts.some(([, part]) => part.changed()),
  };
}
