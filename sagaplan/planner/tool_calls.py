"""Tool calls as the API spells them, and when two are the same."""

import re
from collections.abc import Iterable
from typing import Any

from sagaplan.plan.jsondata import digest
from sagaplan.plan.policy import ToolSpec
from sagaplan.planner import prompts

_ALLOWED = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def aliases(names: Iterable[str]) -> dict[str, str]:
    """For each tool, a name that the API allows."""
    ordered = sorted(set(names))
    chosen = {name: name for name in ordered if _ALLOWED.fullmatch(name)}
    for name in ordered:
        if name not in chosen:
            alias = re.sub(r"[^A-Za-z0-9_-]", "_", name)
            if not name.isascii() or not _ALLOWED.fullmatch(alias) or alias in chosen.values():
                alias = f"tool_{alias.strip('_')[:48]}_{digest(name)[:8]}"
            chosen[name] = alias
    return chosen


def declaration(spec: ToolSpec, alias: str) -> dict[str, Any]:
    schema = {key: value for key, value in spec.input_schema.items() if key != "$schema"}
    known_as = "" if alias == spec.name else f"Also called {spec.name}. "
    function = {
        "name": alias,
        "description": known_as + prompts.description(spec),
        "parameters": {"type": "object", "properties": {}} | schema,
    }
    return {"type": "function", "function": function}


def identity(tool: str, args: Any) -> str:
    """The same whatever the order of keys, and for 1 and 1.0."""
    return digest([tool, _whole_numbers(args)])


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(inner) for inner in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
