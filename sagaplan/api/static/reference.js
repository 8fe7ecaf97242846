// Renders the OpenAPI document as a reference page.

import { disclosure, fill, h, section } from "./dom.js";

const spec = await (await fetch("openapi.json")).json();
const nameOf = (schema) => schema.$ref?.split("/").at(-1);
const prose = (text = "") => text.split("`").map((piece, index) => (index % 2 ? h("code", piece) : piece));

function typeOf(schema) {
  if (schema.$ref) return nameOf(schema);
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" | ");
  if (schema.enum) return schema.enum.map((one) => JSON.stringify(one)).join(" | ");
  return schema.type === "array" ? `[${typeOf(schema.items ?? {})}]` : (schema.type ?? "any");
}

function referred(schema) {
  return schema.$ref
    ? spec.components.schemas[nameOf(schema)]
    : [schema.items, ...(schema.anyOf ?? [])].filter(Boolean).map(referred).find(Boolean);
}

function entry(name, schema, required, description = schema.description) {
  const defaultText = "default" in schema && ` = ${JSON.stringify(schema.default)}`;
  const type = [h("span.literal", typeOf(schema)), defaultText, required && " (required)"];
  const inner = referred(schema);
  return h(
    "div",
    h("dt", name),
    h(
      "dd",
      inner ? disclosure(type, () => properties(inner)) : type,
      description && h("p.muted", prose(description)),
    ),
  );
}

function properties({ properties = {}, required = [] }) {
  return h(
    "dl",
    Object.entries(properties).map(([name, schema]) => entry(name, schema, required.includes(name))),
  );
}

function content(body) {
  return Object.entries(body.content ?? {}).map(([type, { schema = {} }]) => {
    const resolved = referred(schema) ?? schema;
    return [
      h("p.muted", type, referred(schema) && `: ${typeOf(schema)}`),
      resolved.properties && h("div.value", properties(resolved)),
    ];
  });
}

function exampleRequest({ method, path, requestBody }) {
  const example = requestBody?.content["application/json"]?.example;
  const address = new URL(".", location).href + path.slice(1).replace(/\{(\w+)\}/g, (_, name) => name.toUpperCase());
  return [
    `curl ${method === "get" ? "" : `-X ${method.toUpperCase()} `}${address}`,
    path.startsWith("/v1/") && '-H "Authorization: Bearer $TOKEN"',
    example && `-H 'Content-Type: application/json'`,
    example && `-d '${JSON.stringify(example)}'`,
  ]
    .filter(Boolean)
    .join(" \\\n  ");
}

function details(operation) {
  const { parameters = [], requestBody, responses } = operation;
  const listed = parameters.map((one) =>
    entry(`${one.name} (${one.in})`, one.schema, one.required, one.description),
  );
  return h(
    "div.stack.tight",
    section("Example", h("pre.code", exampleRequest(operation))),
    listed.length && section("Parameters", h("div.value", h("dl", listed))),
    requestBody && section("Body", content(requestBody)),
    Object.entries(responses).map(([status, response]) =>
      section(`${status}: ${response.description}`, content(response)),
    ),
  );
}

function operationView(operation) {
  const { method, path } = operation;
  const summary = [
    h(`span.badge.${method === "get" ? "good" : "busy"}`, method.toUpperCase()),
    " ",
    h("code", path),
  ];
  return h(
    "article.entry.stack.tight",
    disclosure(summary, () => details(operation)),
    h("p.muted", prose(operation.description)),
  );
}

const operations = Object.entries(spec.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => ({ method, path, ...operation })),
);
fill(
  document.querySelector("main"),
  h("h1", "HTTP API"),
  h("p.muted", spec.info.description),
  h("h2", "Start a run"),
  h("pre.code", exampleRequest(operations.find((one) => one.operationId === "start_run"))),
  [...Map.groupBy(operations, (one) => one.tags[0])].map(([tag, group]) => [
    h("h2", tag),
    h("div.card.flush", group.map(operationView)),
  ]),
);
