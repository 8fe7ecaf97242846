"""The JSON Schemas of the model's replies.

They fix the outer object and leave a step open, so that the model writes it as a plan file would. Strict
mode cannot say that, since it has no optional keys and no free-form objects. Nor are a step's keys listed:
a server that turns a schema into a grammar allows listed keys only in their order, and so would drop a `when`
that the model meant to write later. The prompt teaches the format, and the check enforces it.
"""

from collections.abc import Collection

from sagaplan.llm.exchange import Format
from sagaplan.plan.policy import Schema

_TEXT: Schema = {"type": "string"}
_TEXTS: Schema = {"type": "array", "items": _TEXT}
_OPEN_OBJECT: Schema = {"type": "object", "additionalProperties": True}
_STEPS: Schema = {"type": "array", "items": _OPEN_OBJECT}
_SCALARS = [{"type": kind} for kind in ("string", "number", "boolean", "null")]
_VALUE: Schema = {"anyOf": [_OPEN_OBJECT, {"type": "array", "items": {}}, *_SCALARS]}


def _reply(name: str, **fields: Schema) -> Format:
    """The fields are in the order in which the prompt gives them."""
    return Format(name, {"type": "object", "properties": fields, "additionalProperties": False}, is_ours=True)


def plan_format() -> Format:
    return _reply("plan", reasoning=_TEXT, steps=_STEPS, result=_VALUE, give_up=_TEXT, show=_TEXTS)


def decision_format(actions: Collection[str]) -> Format:
    return _reply(
        "ruling",
        action={**_TEXT, "enum": list(actions)},
        reasoning=_TEXT,
        steps=_STEPS,
        answer=_TEXT,
        citations=_TEXTS,
        result=_VALUE,
        reason=_TEXT,
        show=_TEXTS,
    )
