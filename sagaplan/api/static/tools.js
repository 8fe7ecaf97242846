// The page that lists the tools and their policies.

import { get } from "./api.js";
import { disclosure, fill, h } from "./dom.js";
import { errorView } from "./forms.js";
import { valueView } from "./values.js";

function toolRow({ name, description, input_schema, output_schema, policy: { effect, gate, undo } }) {
  const marks = [
    effect === "write" ? ["busy", "Write"] : ["idle", "Read"],
    gate && [
      "ask",
      `${gate.conditional ? "May need" : "Needs"} approval${gate.roles.length ? ` by ${gate.roles.join(" or ")}` : ""}`,
    ],
    effect === "write" && (undo ? ["undo", `Undone by ${undo.name}`] : ["bad", "Cannot be undone"]),
  ].filter(Boolean);
  const takes = `Takes ${Object.keys(input_schema.properties ?? {}).join(", ") || "nothing"}`;
  return h(
    "article.entry.stack.tight",
    h(
      "div.row",
      h("h2", h("code", name)),
      marks.map(([tone, words]) => h(`span.badge.${tone}`, words)),
    ),
    description && h("p.prose", description),
    disclosure(h("span.muted", takes), () => valueView({ takes: input_schema, returns: output_schema })),
  );
}

export function toolsPage(signal) {
  const list = h("div.card.flush");
  get("v1/tools", signal).then(
    (tools) =>
      fill(
        list,
        tools.length ? tools.map(toolRow) : h("p.empty", "This server has no tools that you may use."),
      ),
    (error) => fill(list, errorView(error)),
  );
  return h("div.stack.narrow", h("h1", "Tools"), list);
}
