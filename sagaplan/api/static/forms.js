import { parse } from "./api.js";
import { fill, h, toast } from "./dom.js";
import { notice } from "./format.js";

export function faultView(error) {
  const problems = error.problem?.details?.problems;
  if (!problems?.length) return notice("bad", null, error.message);
  const place = ({ line, path }) => [line && `line ${line}`, path].filter(Boolean).join(", ");
  const listed = problems.map((one) => h("li", place(one) && h("code", `${place(one)}: `), one.message));
  return notice("bad", problems.length > 1 ? `${problems.length} problems` : "A problem", h("ul", listed));
}

/** A form that sends once at a time and shows what went wrong. `act` gets the pressed button's value. */
export function form(act, ...content) {
  const fault = h("div", { role: "alert" });
  let busy = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    node.ariaBusy = busy = true;
    fill(fault);
    try {
      const finding = await act(event.submitter?.value);
      if (finding?.message) toast(finding.message);
    } catch (error) {
      // The form may be gone by now, if somebody else was faster.
      if (node.isConnected) fill(fault, faultView(error));
      else toast(error.message);
    }
    node.ariaBusy = busy = false;
    dispatchEvent(new Event("acted"));
  }
  const node = h("form.stack.tight", { onsubmit }, content, fault);
  return node;
}

export const submit = (label, value, look = "") => h(`button${look}`, { value }, label);
export const labelled = (label, control) => h("label.field", h("span", label), control);

function readJson(label, text) {
  try {
    return parse(text);
  } catch {
    throw new Error(`${label} must be JSON, such as 12, true, "text" or [1, 2].`);
  }
}

/** A control for a JSON Schema. `read()` gives its value, and `changed()` whether it was touched. */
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
        choices.map((one, value) => h("option", { value }, plain(one))),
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

/** One control for each property. `read()` leaves out those that are optional and untouched. */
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
