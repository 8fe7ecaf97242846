"""Rewrites a tool's schema into a form that model servers take.

A rewritten schema may allow more than the tool does, and says in a description what it no longer enforces.
The model's arguments are always checked against the tool's own schema.
"""

from collections.abc import Callable
from typing import Any

from sagaplan.llm.context import compact
from sagaplan.llm.loose_json import as_object, as_objects
from sagaplan.plan.policy import Schema

_UNIONS = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_TOP = (*_UNIONS, "enum", "const", "not")
_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = ("properties", "patternProperties", *_DEFINITIONS)
_NESTED = (*_UNIONS, "items", "prefixItems", "additionalProperties", "not", "if", "then", "else", "contains")
_PLAIN = ("type", "description", "properties", "required", "items", "anyOf", "enum", "minimum", "maximum")
_MAX_INLINED = 200
"""Definitions that each use the next one twice would otherwise grow without bound."""


def portable(schema: Schema) -> Schema:
    """Return the schema with a plain object at its top, and with `items` for every array."""
    top = _resolved(schema, schema)
    if removed := {key: top[key] for key in _NOT_AT_THE_TOP if key in top}:
        top = {key: value for key, value in top.items() if key not in removed}
        top = _with_note(top | {"properties": _properties_of(top | removed, schema)}, removed)
    return _with_items({"properties": {}} | top | {"type": "object"})


def plain(schema: Schema) -> Schema:
    """Return a portable schema with no references, and only the keywords that every server knows."""
    inlined = 0

    def simplify(node: Schema, inside: tuple[str, ...]) -> Schema:
        nonlocal inlined
        if isinstance(reference := node.get("$ref"), str):
            inlined += 1
            if reference in inside or inlined > _MAX_INLINED:
                return {"type": "object", "description": f"A {reference.rpartition('/')[2]}."}
            node, inside = _resolved(node, schema), (*inside, reference)
        node = {"anyOf" if key == "oneOf" else key: value for key, value in node.items()}
        node = {key: value for key, value in node.items() if key not in (*_DEFINITIONS, "title")}
        node = _map_children(node, lambda child: simplify(child, inside))
        if isinstance(types := node.get("type"), list) and "anyOf" not in node:
            del node["type"]
            node["anyOf"] = [_with_items({"type": name}) for name in types]
        kept = {key: value for key, value in node.items() if key in _PLAIN}
        if not all(isinstance(value, str) for value in kept.get("enum") or ()):
            del kept["enum"]
        return _with_note(kept, {key: value for key, value in node.items() if key not in kept})

    return simplify(schema, ())


def _resolved(node: Schema, root: Schema) -> Schema:
    """Replace the node's own local reference with what it refers to."""
    reference = node.get("$ref")
    if not isinstance(reference, str) or not reference.startswith("#"):
        return node
    found = root
    for key in reference.split("/")[1:]:
        found = as_object(found.get(key.replace("~1", "/").replace("~0", "~")))
    return found | {key: value for key, value in node.items() if key != "$ref"}


def _properties_of(top: Schema, root: Schema) -> dict[str, Any]:
    """The object's own properties, and those of each of its alternatives."""
    choices: dict[str, list[Any]] = {}
    seen: list[Schema] = []
    pending = [top]
    while pending:
        if (node := _resolved(pending.pop(0), root)) in seen:
            continue
        seen.append(node)
        pending += [branch for key in _UNIONS for branch in as_objects(node.get(key))]
        for name, option in as_object(node.get("properties")).items():
            if option not in choices.setdefault(name, []):
                choices[name].append(option)
    merged = {name: {"anyOf": options} if options[1:] else options[0] for name, options in choices.items()}
    return merged | as_object(top.get("properties"))


def _with_items(node: Schema) -> Schema:
    node = _map_children(node, _with_items)
    if isinstance(node.get("items"), list):
        # This is how drafts before 2020 spell a tuple.
        node["prefixItems"] = node.pop("items")
    types = node.get("type")
    is_array = "prefixItems" in node or "array" in (types if isinstance(types, list) else [types])
    if not is_array or isinstance(node.get("items"), dict):
        return node
    prefix = as_objects(node.get("prefixItems"))
    if node.get("items") is False:
        node["maxItems"] = len(prefix)
    kinds = [one for index, one in enumerate(prefix) if one not in prefix[:index]]
    return node | {"items": {"anyOf": kinds} if kinds[1:] else next(iter(kinds), {})}


def _map_children(node: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Change each schema directly inside this one. Defaults and examples are data, and stay as they are."""

    def apply(child: Any) -> Any:
        if isinstance(child, list):
            return [apply(one) for one in child]
        return change(child) if isinstance(child, dict) else child

    changed = {key: apply(node[key]) for key in _NESTED if key in node}
    for key in _BY_NAME:
        if isinstance(node.get(key), dict):
            changed[key] = {name: apply(child) for name, child in node[key].items()}
    return node | changed


def _with_note(node: Schema, removed: dict[str, Any]) -> Schema:
    if not removed:
        return node
    return node | {
        "description": f"{node.get('description', '')} It must also fit {compact(removed)}".strip()
    }
