"""The types of what tools take and give, and of steps' results."""

from collections.abc import Mapping
from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.references import is_literal
from sagaplan.plan.check.rules import fallback_tools
from sagaplan.plan.check.types import NULL, TEXT, UNKNOWN, Type
from sagaplan.plan.model import Step
from sagaplan.plan.policy import ToolSpec

_SUBSCHEMA_KEYWORDS = {
    "properties",
    "$defs",
    "items",
    "prefixItems",
    "additionalProperties",
    "anyOf",
    "allOf",
    "oneOf",
}


class ResultTypes:
    def __init__(self, tools: Mapping[str, ToolSpec]) -> None:
        self._tools = tools
        self._types: dict[tuple[str, bool], Type] = {}

    def of_tool(self, name: str | None, *, of_input: bool) -> Type:
        if name is None or (spec := self._tools.get(name)) is None:
            return UNKNOWN
        if (name, of_input) not in self._types:
            self._types[name, of_input] = types.of_schema(
                spec.input_schema if of_input else spec.output_schema
            )
        return self._types[name, of_input]

    def of_call(self, step: Step) -> Type:
        """Return the type of the result of the step's own call. For a value or a block it is unknown."""
        if step.task is None and step.ask is None and step.receive is None:
            return NULL if step.wait is not None else self.of_tool(step.tool, of_input=False)
        if step.returns is None:
            return TEXT if step.receive is None else UNKNOWN
        return types.of_schema(without_references(step.returns))

    def of_fallback_tools(self, step: Step) -> list[Type]:
        return [self.of_tool(name, of_input=False) for name in fallback_tools(step, self._tools)]


def without_references(schema: Any, *, names: bool = False) -> Any:
    """Return the part of a schema that applies whatever values its references have.

    `names` is true when `schema` is a map from names to schemas.
    """
    if isinstance(schema, list):
        return [without_references(inner) for inner in schema]
    if not isinstance(schema, dict):
        return schema if is_literal(schema) else True
    if names:
        return {name: without_references(inner) for name, inner in schema.items()}
    return {
        key: without_references(inner, names=key in ("properties", "$defs"))
        for key, inner in schema.items()
        if is_literal(inner) or (key in _SUBSCHEMA_KEYWORDS and not isinstance(inner, str))
    }
