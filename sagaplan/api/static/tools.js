// The page that lists the tools, with their policies and their parameters.

import { get, poll } from "./api.js";
import { disclosure, h, section, show } from "./dom.js";
import { policyMarks } from "./dry-run.js";
import { errorView } from "./forms.js";
import { describe } from "./schema-types.js";

const MAX_NESTING = 4;
const KINDS = { integer: "whole number", "date-time": "date and time", decimal: "decimal number" };
const BOUNDS = {
  minimum: "at least",
  exclusiveMinimum: "above",
  maximum: "at most",
  exclusiveMaximum: "below",
  minLength: "length at least",
  maxLength: "length at most",
  pattern: "matching",
};

/** The type of a list's items, however deep the lists go. Any other type is given back. */
function innermost(type, root, depth = 0) {
  const isList = type.kind === "list" && depth < MAX_NESTING;
  return isList ? innermost(describe(type.items, root), root, depth + 1) : type;
}

function typeInWords(type, root) {
  if (type.kind === "list") {
    const inner = innermost(type, root);
    return inner.kind === "list" ? "list" : `list of ${typeInWords(inner, root)}`;
  }
  if (type.type === "boolean") return "true or false";
  if (type.kind === "choice") return type.choices.map((choice) => JSON.stringify(choice)).join(" or ");
  if (type.kind === "json") return { object: "object", array: "list" }[type.type] ?? "JSON value";
  return KINDS[type.kind] ?? type.kind;
}

function typeView(schema, root, isRequired) {
  const type = describe(schema, root);
  const words = [
    `${type.secret ? "secret " : ""}${typeInWords(type, root)}${type.nullable ? " or null" : ""}`,
    ...Object.keys(BOUNDS).map((key) => key in type && `${BOUNDS[key]} ${JSON.stringify(type[key])}`),
    "default" in type ? `default ${JSON.stringify(type.default)}` : isRequired && "required",
  ];
  const [summary, inner] = [words.filter(Boolean).join(", "), innermost(type, root)];
  return [
    inner.kind === "object" ? disclosure(summary, () => fieldList(inner, root)) : summary,
    type.description && h("p.muted.prose", type.description),
  ];
}

function fieldList({ properties, required }, root) {
  const rows = Object.entries(properties).map(([name, schema]) => [
    h("dt", h("code", name)),
    h("dd", typeView(schema, root, Array.isArray(required) && required.includes(name))),
  ]);
  return h("dl.fields", rows);
}

function schemaView(schema) {
  const type = describe(schema, schema);
  return type.kind === "object" ? fieldList(type, schema) : h("div", typeView(schema, schema));
}

function toolRow({ name, description, input_schema, output_schema, policy }) {
  const names = Object.keys(input_schema.properties ?? {});
  const details = () =>
    h(
      "div.stack.tight",
      names.length && section("Parameters", schemaView(input_schema)),
      section("Returns", output_schema?.type === "null" ? "Nothing" : schemaView(output_schema)),
    );
  return h(
    "article.entry.stack.tight",
    h("div.row", h("h2", h("code", name)), policyMarks({ ...policy, undo: policy.undo?.name })),
    description && h("p.prose", description),
    disclosure(h("span.muted", `Takes ${names.join(", ") || "nothing"}`), details),
  );
}

export function toolsPage(signal) {
  const list = h("div.card.flush");
  const none = "This server has no tools that you may use.";
  async function refresh() {
    try {
      const tools = await get("v1/tools", signal);
      show(list, tools, () => (tools.length ? h("div", tools.map(toolRow)) : h("p.empty", none)));
    } catch (error) {
      if (!list.querySelector(".entry")) show(list, error.message, () => errorView(error));
    }
  }
  poll(refresh, 5000, signal);
  return h("div.stack.narrow", h("h1", "Tools"), list);
}
