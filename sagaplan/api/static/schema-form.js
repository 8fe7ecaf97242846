// Builds the fields of a form from a JSON Schema. What is typed arrives exactly, or is refused.
//
// Each part is `{element, read}`. `read(faults)` returns the part's value, or undefined to leave it out,
// and adds what is wrong to `faults`. A field that was not touched gives back the value that it was given.

import { button, fill, h } from "./dom.js";
import { checkBounds, describe, isObject, TYPED } from "./schema-types.js";

const MAX_DEPTH = 8;
const MAX_ITEMS = 50;
let fieldsMade = 0;

const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

function marks({ type, required }, hint) {
  const usual = "default" in type && type.default !== null && !type.secret && JSON.stringify(type.default);
  const words = [
    hint,
    required && !type.nullable ? "required" : "optional",
    usual?.length < 60 && `default ${usual}`,
  ];
  return h("small", words.filter(Boolean).join(" · "));
}

/** What an empty field stands for. */
function emptied({ type, required, initial }) {
  if (type.nullable) return required || initial !== undefined ? null : undefined;
  if (required) throw new Error("This needs a value.");
  if (initial === undefined || !("default" in type)) return undefined;
  if (type.kind === "text") return "";
  throw new Error(`This needs a value. Its default is ${JSON.stringify(type.default)}.`);
}

/** A labelled control. `valueOf` reads it when it is not empty. */
function field(slot, control, hint, valueOf) {
  const { type, name, path, required, initial } = slot;
  const [id, before, fault] = [`field-${++fieldsMade}`, control.value, h("p.fault")];
  const help = h("div", { id: `${id}-help` }, type.description && h("p.help", type.description), fault);
  const mark = (message) => {
    control.ariaInvalid = message ? "true" : null;
    fill(fault, message);
  };
  Object.assign(control, { id, ariaRequired: required && !type.nullable, oninput: () => mark("") });
  control.setAttribute("aria-describedby", help.id);
  function read(faults) {
    mark("");
    try {
      if (control.value === before && initial !== undefined) return initial;
      return control.value === "" ? emptied(slot) : valueOf(control.value);
    } catch (error) {
      mark(error.message);
      faults.push({ control, message: `${path || name}: ${error.message}` });
    }
  }
  const caption = h("div.caption", h("label", { for: id }, name), marks(slot, hint));
  return { element: h("div.schema-field", caption, control, help), read };
}

function choiceField(slot) {
  const { choices, nullable } = slot.type;
  const mixed = new Set(choices.map((choice) => typeof choice)).size > 1;
  const label = (choice) =>
    typeof choice === "boolean"
      ? choice
        ? "Yes"
        : "No"
      : mixed || choice === ""
        ? JSON.stringify(choice)
        : plain(choice);
  const control = h(
    "select",
    h("option", { value: "" }, nullable || !slot.required ? "No value" : "Choose…"),
    choices.map((choice, value) => h("option", { value }, label(choice))),
  );
  control.selectedIndex = choices.findIndex((choice) => same(choice, slot.initial)) + 1;
  return field(slot, control, "", (index) => choices[index]);
}

function typedField(slot) {
  const { type, initial } = slot;
  const { hint, example, read } = TYPED[type.kind];
  const control = type.secret
    ? h("input", { type: "password", autocomplete: "new-password" })
    : h(["text", "json"].includes(type.kind) ? "textarea.code" : "input.code", {
        rows: 1,
        autocomplete: "off",
      });
  Object.assign(control, { spellcheck: false, autocapitalize: "off" });
  control.placeholder =
    type.secret && initial != null ? "Unchanged" : type.nullable ? "No value" : (example ?? "");
  if (initial != null && !type.secret)
    control.value = type.kind === "json" ? JSON.stringify(initial, null, 2) : plain(initial);
  const hadCrlf = type.kind === "text" && initial?.includes("\r\n");
  return field(slot, control, type.secret ? "secret" : hint, (text) => {
    const value = read(hadCrlf ? text.replaceAll("\n", "\r\n") : text);
    checkBounds(type, value);
    return value;
  });
}

function objectFields({ type, initial, root, path, depth }) {
  const parts = Object.entries(type.properties).map(([name, schema]) => [
    name,
    part(schema, initial && Object.hasOwn(initial, name) ? initial[name] : undefined, {
      root,
      name,
      path: path ? `${path}.${name}` : name,
      required: Array.isArray(type.required) && type.required.includes(name),
      depth: depth + 1,
    }),
  ]);
  function read(faults) {
    const all = { ...initial, ...Object.fromEntries(parts.map(([name, one]) => [name, one.read(faults)])) };
    return Object.fromEntries(Object.entries(all).filter(([, value]) => value !== undefined));
  }
  return {
    element: h(
      "div.stack.tight",
      parts.map(([, one]) => one.element),
    ),
    read,
  };
}

function listFields({ type, initial, root, name, path, depth }) {
  const [items, rows] = [new Set(), h("div.stack.tight")];
  let made = 0;
  function add(value) {
    const place = {
      root,
      name: `${name} ${++made}`,
      path: `${path || name} ${made}`,
      required: true,
      depth: depth + 1,
    };
    const item = part(type.items, value, place);
    const remove = button("Remove", () => (items.delete(item), row.remove(), more.focus()), ".link");
    const row = h(
      "div.list-item",
      item.element,
      Object.assign(remove, { ariaLabel: `Remove ${place.name}` }),
    );
    items.add(item);
    rows.append(row);
    return row;
  }
  const more = button(
    `Add to ${name}`,
    () => add().querySelector("input, select, textarea, button").focus(),
    ".link",
  );
  initial?.forEach((value) => add(value));
  return {
    element: h("div.stack.tight", rows, more),
    read: (faults) => [...items].map((one) => one.read(faults)),
  };
}

/** Fields under one name. If they may be left out, a tick box says whether they are given. */
function group(slot, build) {
  const { type, name, required, initial } = slot;
  const optional = type.nullable || !(required || "default" in type);
  const [body, given] = [h("div"), h("input", { type: "checkbox", checked: !optional || initial != null })];
  let inner;
  // The fields are built only when they are wanted, because a type may contain itself.
  given.onchange = () => fill(body, given.checked && (inner ??= build(slot)).element);
  given.onchange();
  const element = h(
    "fieldset.schema-group",
    h("legend.caption", optional ? h("label", given, name) : h("b", name), marks(slot)),
    type.description && h("p.help", type.description),
    body,
  );
  return { element, read: (faults) => (given.checked ? inner.read(faults) : emptied(slot)) };
}

function canShow({ kind, choices, secret }, value, depth) {
  if (kind === "object") return !secret && depth < MAX_DEPTH && (value == null || isObject(value));
  if (kind === "list")
    return !secret && (value == null || (Array.isArray(value) && value.length <= MAX_ITEMS));
  if (value == null || secret) return true;
  return kind === "choice" ? choices.some((choice) => same(choice, value)) : TYPED[kind].shows(value);
}

function part(schema, value, place) {
  const type = describe(schema, place.root);
  const initial = value !== undefined || type.secret ? value : type.default;
  if (!canShow(type, initial, place.depth)) type.kind = "json";
  const slot = { ...place, type, initial };
  let built;
  if (type.kind === "object") built = place.depth ? group(slot, objectFields) : objectFields(slot);
  else if (type.kind === "list") built = group(slot, listFields);
  else if (type.kind === "choice") built = choiceField(slot);
  // An empty box keeps a secret as it is, so clearing one takes a tick box.
  else built = type.secret && type.nullable && initial != null ? group(slot, typedField) : typedField(slot);
  function read(faults) {
    const found = built.read(faults);
    return value === undefined && !place.required && same(found, type.default) ? undefined : found;
  }
  return { element: built.element, read };
}

/**
 * The fields for a value of a schema, filled in with `value` and else with the defaults.
 * `read()` returns the value, without optional parts that stay at their defaults, or marks the fields and throws.
 * `name` labels the field of a schema that is not an object.
 */
export function schemaForm(schema, value, name = "Value") {
  if (
    schema?.type === "object" &&
    schema.additionalProperties === false &&
    !Object.keys(schema.properties ?? {}).length
  )
    return { element: h("div"), read: () => ({}) };
  const whole = part(schema, value, { root: schema, name, path: "", required: true, depth: 0 });
  function read() {
    const faults = [];
    const found = whole.read(faults);
    if (!faults.length) return found;
    faults[0].control.focus();
    throw new Error(faults.map((fault) => fault.message).join("\n"));
  }
  return { element: whole.element, read };
}
