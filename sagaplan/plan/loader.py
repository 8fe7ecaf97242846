"""Parses a plan from a file, from text or from data of any shape.

As much of the plan as possible is parsed, so that one problem does not hide the others.

`Plan.load` calls this module. To avoid a circular import, each function is given the plan's class.
"""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Generic, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from sagaplan.errors import BadInput
from sagaplan.plan import limits
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.references import describe
from sagaplan.plan.jsondata import OverLimit, clean_text
from sagaplan.plan.parts import (
    NEVER_WRITTEN,
    D,
    Fallback,
    Part,
    Step,
    StepRetry,
    as_written,
    explicit_fields,
    source_of,
    with_source,
)
from sagaplan.plan.problems import InvalidPlan, Problem
from sagaplan.plan.source import Place, PlainScalar, Source
from sagaplan.plan.text import decode, read_bytes

M = TypeVar("M", bound=Part)

_TEXT_KEYS = {
    "goal",
    "reasoning",
    "matches",
    "id",
    "description",
    "tool",
    "task",
    "tools",
    "ask",
    "roles",
    "by",
    "after",
    "receive",
    "playbook",
    "as",
    "lock",
}
_DURATIONS = {("timeout",), ("wait",), ("every",), ("within",), ("playbook_timeout",)}
_SYNONYMS = {
    **dict.fromkeys(["depends_on", "dependencies", "needs", "deps"], "after"),
    **dict.fromkeys(["arguments", "parameters", "params", "with", "input"], "args"),
    **dict.fromkeys(["if", "condition"], "when"),
    **dict.fromkeys(["output", "outputs", "return"], "result"),
    "name": "id",
    "sleep": "wait",
    "loop": "for_each",
    **dict.fromkeys(["while", "repeat"], "repeat_while"),
    **dict.fromkeys(["do", "block"], "steps"),
}
_EXPECTED_FORMS = {
    "inputs": "an object that gives each input a JSON Schema, as in service: {type: string}",
    "steps": "a list of steps",
    "args": "an object of arguments by name",
    "returns": "a JSON Schema, such as {type: boolean}",
    "for_each": "a list, or a reference to one",
    "retry": "a number of attempts, from 1 to 1000",
    "attempts": "a whole number, from 1 to 1000",
    "max_parallel": "a whole number, from 1",
    "max_failures": "a whole number, from 0",
    "max_rounds": f"a whole number, from 1 to {limits.CALLS}",
    "on_item_failure": "fail or skip",
    "fallback": "{tool, args}, {steps} or {value}",
    "version": "1",
    "on_failure": "compensate, replan, continue or pause",
    **dict.fromkeys(["approval", "reflect", "keep"], "true or false"),
    **dict.fromkeys(
        ["when", "assert", "until", "repeat_while"],
        "a condition in text, such as ${a.count} > 0, or a list of them",
    ),
    **dict.fromkeys(["after", "tools", "roles", "by", "matches", "lock"], "text, or a list of texts"),
}


@dataclass
class ParsedPlan(Generic[D]):
    """The part of a plan that could be parsed, and the problems found while parsing it."""

    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    plan: D | None = None
    """The plan without its unreadable parts, or None if none of it could be parsed."""
    dropped: set[Place] = field(default_factory=set)
    """The keys that were left out. Problems that only follow from their absence are not reported."""
    problems: list[Problem] = field(default_factory=list)
    """The problems in the file's text, which already have their line numbers."""

    def all_problems(self) -> list[Problem]:
        return sorted([*self.problems, *self.diagnostics.problems()], key=lambda problem: problem.line or 0)

    def plan_or_raise(self, name: str = "The plan") -> D:
        """Return the plan, or raise InvalidPlan if parsing found any problem."""
        if (problems := self.all_problems()) or self.plan is None:
            raise InvalidPlan(problems, name)
        return self.plan


def from_file(model: type[D], path: str | os.PathLike[str]) -> ParsedPlan[D]:
    try:
        # UTF-32 takes four bytes for what UTF-8 writes in one.
        data = read_bytes(path, limit=4 * limits.PLAN_BYTES + 4)
    except OverLimit:
        return ParsedPlan(problems=[Problem(code="LIMIT", path="", message=limits.TOO_BIG)])
    try:
        return from_text(model, decode(data, str(path)))
    except BadInput as error:
        return ParsedPlan(problems=[Problem(code="BAD_ENCODING", path="", message=clean_text(error.message))])


def from_text(model: type[D], text: str) -> ParsedPlan[D]:
    # This is imported here so that a worker that receives only parsed plans never loads a YAML parser.
    from sagaplan.plan.yaml import parse

    if len(text.encode(errors="replace")) > limits.PLAN_BYTES:
        return ParsedPlan(problems=[Problem(code="LIMIT", path="", message=limits.TOO_BIG)])
    try:
        data, lines, problems = parse(text)
    except InvalidPlan as error:
        return ParsedPlan(problems=error.problems)
    parsed = from_data(model, data, Source(lines))
    parsed.problems = problems
    return parsed


def from_data(model: type[D], data: object, source: Source | None = None) -> ParsedPlan[D]:
    source = source or (source_of(data) if isinstance(data, model) else Source())
    if source.copies and isinstance(data, model):
        # This plan has come from the check, which copies its playbooks in afresh each time.
        data = as_written(data)
    parsed: ParsedPlan[D] = ParsedPlan(Diagnostics(Source(source.lines, dict(source.plain_scalars))))
    try:
        document = _JsonCopier(parsed.diagnostics).copy(data, ())
        if len(json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()) > limits.PLAN_BYTES:
            raise OverLimit(limits.TOO_BIG)
    except OverLimit as error:
        parsed.diagnostics.problem("LIMIT", error.details.get("place", ()), error.message)
        return parsed
    if not isinstance(document, dict):
        found = "empty" if document is None else describe(document)
        parsed.diagnostics.problem(
            "BAD_VALUE", (), f"A plan is an object with a list of steps, but this is {found}."
        )
        return parsed
    _parse_steps(document, (), parsed)
    parsed.plan = with_source(
        _parse_part(model, document, (), parsed, {"steps": []}), parsed.diagnostics.source
    )
    return parsed


class _JsonCopier:
    """Copies data as clean JSON.

    It counts the size as it copies, so that shared or circular data cannot make the copy grow without limit.
    """

    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self._bytes_left = limits.PLAN_BYTES

    def copy(self, value: Any, place: Place) -> Any:
        self._bytes_left -= len(value) + 3 if isinstance(value, str) else 2
        if self._bytes_left < -1:
            raise OverLimit(limits.TOO_BIG)
        if isinstance(value, PlainScalar):
            if _takes_text(place):
                return value.text
            if _may_take_text(place):
                self._diagnostics.source.plain_scalars[place] = value
            return value.value
        if isinstance(value, str):
            return self._copy_text(value, place)
        if value is None or isinstance(value, int | float):
            return self._copy_number(value, place)
        if isinstance(value, timedelta) and limits.keys_in_part(place) in _DURATIONS:
            return value.total_seconds()
        if len(place) >= limits.NESTING:
            raise OverLimit(limits.TOO_DEEP, details={"place": place[:4]})
        if isinstance(value, list | tuple):
            if message := limits.length_error(place, len(value)):
                raise OverLimit(message, details={"place": place})
            return [self.copy(inner, (*place, index)) for index, inner in enumerate(value)]
        if isinstance(value, Part):
            value = explicit_fields(value)
        if isinstance(value, Mapping):
            return self._copy_object(value, place)
        return self._report_not_json(place, f"A {type(value).__name__} is not JSON. Give it as text.")

    def _copy_object(self, value: Mapping[Any, Any], place: Place) -> dict[str, Any]:
        copy = {}
        for key, inner in value.items():
            name = self._copy_text(key, place) if isinstance(key, str) else f"<{type(key).__name__}>"
            if not isinstance(key, str):
                self._report_not_json(
                    (*place, name), f"A key must be text, not of type {type(key).__name__}."
                )
            self._bytes_left -= len(name) + 2
            copy[name] = self.copy(inner, (*place, name))
        return copy

    def _copy_text(self, text: str, place: Place) -> str:
        # str() would return the member's name if the text is a member of a string enum.
        text = str.__str__(text)
        if not text.isascii() and (cleaned := clean_text(text)).count("\ufffd") != text.count("\ufffd"):
            self._report_not_json(
                place, "The text contains half of a surrogate pair, which is not a character. Remove it."
            )
            return cleaned
        return clean_text(text)

    def _copy_number(self, value: float | None, place: Place) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            if value.bit_length() > 1000:
                return self._report_not_json(place, "The number is too large. Give it as text.")
            return int(value)
        if not math.isfinite(value):
            return self._report_not_json(place, f"{value} is not a JSON number. Give a finite one.")
        return float(value)

    def _report_not_json(self, place: Place, message: str) -> Any:
        self._diagnostics.problem("NOT_JSON", place, message)
        self._diagnostics.suppressed.add(place)


def _takes_text(place: Place) -> bool:
    """Return whether this place always takes text, so that an unquoted scalar there is text."""
    keys = limits.keys_in_part(place)
    return keys == ("fallback", "tool") or (bool(keys) and keys[0] in _TEXT_KEYS)


def _may_take_text(place: Place) -> bool:
    """Return whether a schema decides if this place takes text, which only the check can tell."""
    if (keys := limits.keys_in_part(place)) == place:
        return place[:1] == ("inputs",)
    if keys[:1] in (("value",), ("result",)):
        return True
    return len(keys) > 1 and keys[0] in ("args", "for_each", "fallback", "returns", "inputs")


def _parse_steps(part: dict[str, Any], place: Place, parsed: ParsedPlan[Any]) -> None:
    """Replace the `steps` of a plan, a block or a fallback with their parsed form."""
    if isinstance(steps := part.get("steps"), list):
        part["steps"] = [
            _parse_step(step, (*place, "steps", index), parsed) for index, step in enumerate(steps)
        ]


def _parse_step(given: Any, place: Place, parsed: ParsedPlan[Any]) -> Step:
    if not isinstance(given, dict):
        message = f"A step is an object such as {{id: a, tool: b}}, but this is {describe(given)}."
        parsed.diagnostics.problem("BAD_VALUE", place, message)
        parsed.dropped |= {(*place, "id"), (*place, "tool")}
        return Step(id="")
    if isinstance(fallback := given.get("fallback"), dict):
        if not fallback:
            parsed.diagnostics.problem(
                "BAD_VALUE", (*place, "fallback"), "A fallback needs steps, a tool or a value."
            )
        _parse_steps(fallback, (*place, "fallback"), parsed)
        given["fallback"] = _parse_part(Fallback, fallback, (*place, "fallback"), parsed, {})
    if isinstance(retry := given.get("retry"), dict):
        given["retry"] = _parse_part(StepRetry, retry, (*place, "retry"), parsed, {"attempts": 1})
    _parse_steps(given, place, parsed)
    return _parse_part(Step, given, place, parsed, {"id": ""})


def _parse_part(
    model: type[M], given: dict[str, Any], place: Place, parsed: ParsedPlan[Any], placeholders: dict[str, Any]
) -> M:
    """Validate one part of a plan.

    Each invalid key is reported and left out. `placeholders` supplies values for the required keys.
    """
    # Null counts as absent. YAML gives null for a key with nothing after it, and a model in strict mode gives
    # null for a key that it does not use.
    given = {key: value for key, value in given.items() if value is not None}
    try:
        return model.model_validate(given)
    except ValidationError as error:
        errors_by_key = {str(detail["loc"][0]): detail for detail in error.errors()}
    for key, detail in errors_by_key.items():
        code, message = _explain_error(model, key, detail, given, parsed.diagnostics)
        parsed.diagnostics.problem(code, (*place, key), message)
        parsed.dropped.add((*place, key))
    return model.model_validate(
        placeholders | {key: value for key, value in given.items() if key not in errors_by_key}
    )


def _explain_error(
    model: type[Part], key: str, detail: ErrorDetails, given: dict[str, Any], diagnostics: Diagnostics
) -> tuple[str, str]:
    """Turn a pydantic error into the code and message of a problem."""
    part = model.noun
    if detail["type"] == "missing":
        return (
            "MISSING_KEY",
            f"{part} needs {key!r}: {_EXPECTED_FORMS.get(key, 'a name that no other step has')}.",
        )
    if detail["type"] == "extra_forbidden":
        known = [info.alias or name for name, info in model.model_fields.items() if name not in NEVER_WRITTEN]
        synonym = _SYNONYMS.get(key)
        synonym = "inputs" if synonym == "args" and "playbook" in given else synonym
        hint = f" Did you mean {synonym!r}?" if synonym in known else diagnostics.hint(key, known, "keys")
        return "UNKNOWN_KEY", f"{part} has no key {key[:100]!r}.{hint}"
    if detail["type"] == "value_error":
        return "BAD_VALUE", detail["msg"].removeprefix("Value error, ")
    found = describe(detail["input"] if isinstance(detail["input"], str | int | float) else given.get(key))
    form = _EXPECTED_FORMS.get("args" if model is Step and key == "inputs" else key, "text")
    return "BAD_VALUE", f"{key} must be {form}, not {found}."
