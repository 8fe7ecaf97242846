"""Declares tools in the form that the model's API takes, and tells when two calls are the same."""

import re
from collections.abc import Iterable
from typing import Any

from sagaplan.plan.jsondata import digest
from sagaplan.plan.policy import ToolSpec
from sagaplan.planner import prompts

_VALID_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def aliases(names: Iterable[str]) -> dict[str, str]:
    """Map each tool's name to a name that the API allows."""
    ordered = sorted(set(names))
    chosen = {name: name for name in ordered if _VALID_NAME.fullmatch(name)}
    for name in ordered:
        if name not in chosen:
            alias = re.sub(r"[^A-Za-z0-9_-]", "_", name)
            if not name.isascii() or not _VALID_NAME.fullmatch(alias) or alias in chosen.values():
                alias = f"tool_{alias.strip('_')[:48]}_{digest(name)[:8]}"
            chosen[name] = alias
    return chosen


def declaration(spec: ToolSpec, alias: str) -> dict[str, Any]:
    """Return the tool's entry for the `tools` list of a request."""
    schema = {key: value for key, value in spec.input_schema.items() if key != "$schema"}
    known_as = "" if alias == spec.name else f"Also called {spec.name}. "
    function = {
        "name": alias,
        "description": known_as + prompts.description(spec),
        "parameters": {"type": "object", "properties": {}} | schema,
    }
    return {"type": "function", "function": function}


def identity(tool: str, args: Any) -> str:
    """Return a digest of a call that ignores the order of keys, and treats 1 and 1.0 as equal."""
    return digest([tool, _normalize_numbers(args)])


def _normalize_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _normalize_numbers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_normalize_numbers(inner) for inner in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
