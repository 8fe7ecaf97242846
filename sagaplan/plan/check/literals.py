"""Settles whether the `None` in `${a ?? None}`, or the `true` in `${true}`, is a value or a step's id.

Any word may be an id, and a plain reference reads it as one. Where no step has that id, the check respells
the reference, so that the plan as it runs can be read without knowing its ids.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sagaplan.plan.expr.references import ExpressionSyntaxError, Reference, locate_references
from sagaplan.plan.expr.scanner import WORDS
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.parts import Part

_LAST_WORD = re.compile(rf"(?:\$\{{|\?\?)\s*(?:{'|'.join(WORDS)})\s*\}}")
_NEVER_FILLED = ("goal", "reasoning", "description", "matches")


def respell_literals(plan: Plan) -> Plan:
    words = WORDS.keys() - set(_ids(plan))
    respelled: Plan = _respell(plan, words)
    return respelled.model_copy(update={"inputs": plan.inputs})


def _ids(value: Any) -> Iterator[str]:
    if isinstance(value, Step):
        yield value.id
    if isinstance(value, Part | list):
        for inner in vars(value).values() if isinstance(value, Part) else value:
            yield from _ids(inner) if isinstance(inner, Part | list) else ()


def _respell(value: Any, words: set[str]) -> Any:
    if isinstance(value, str) and _LAST_WORD.search(value):
        with suppress(ExpressionSyntaxError):
            return _respell_text(value, words)
    if isinstance(value, list):
        return [_respell(inner, words) for inner in value]
    if isinstance(value, dict):
        return {key: _respell(inner, words) for key, inner in value.items()}
    if not isinstance(value, Part):
        return value
    fields = {key: _respell(inner, words) for key, inner in value if inner and key not in _NEVER_FILLED}
    changes = {key: inner for key, inner in fields.items() if inner != getattr(value, key)}
    return value.model_copy(update=changes) if changes else value


def _respell_text(text: str, words: set[str]) -> str:
    return "".join(
        _respell_reference(part, words) if isinstance(part, Reference) else text[start:end]
        for part, start, end in locate_references(text)
    )


def _respell_reference(reference: Reference, words: set[str]) -> str:
    text = reference.text
    if not (reference.expression or reference.default) and (word := str(reference.paths[-1])) in words:
        value = json.dumps(WORDS[word]) if reference.paths[1:] else f"({word})"
        text = text[: reference.paths[-1].span[0]] + value
    return f"${{{text}}}"
