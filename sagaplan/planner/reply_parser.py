"""Reading a model's reply leniently: the plain form and the strict one, whatever was asked for."""

import json
import re
from typing import Any

from sagaplan.errors import BadInput
from sagaplan.plan.jsondata import clean
from sagaplan.plan.problems import InvalidPlan
from sagaplan.planner.formats import AS_JSON

_FENCE = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)\n?[ \t]*```[ \t]*$", re.S | re.M)
_OPENING = re.compile(r"[{\[]")
_YAML_STEPS = re.compile(r"^steps:", re.M)
_STARTS_TRIED = 50


class UnreadableReply(BadInput):
    code = "BAD_SYNTAX"


def read_json(text: str) -> Any:
    """Find the JSON in a reply: all of it, in a fence, or amid prose."""
    for candidate in (text, *reversed(_FENCE.findall(text))):
        try:
            return clean(json.loads(candidate, strict=False))
        except (ValueError, RecursionError):
            continue
    return _amid_prose(text)


def _amid_prose(text: str) -> Any:
    """Take the longest value, unless a longer stretch is broken: a part must not pass for the whole."""
    found: list[tuple[int, Any]] = []
    at = 0
    while (opening := _OPENING.search(text, at)) and len(found) < _STARTS_TRIED:
        try:
            value, at = json.JSONDecoder(strict=False).raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            value = UnreadableReply(f"The reply is not valid JSON: {error}.")
            at = max(error.pos, opening.end())
            if (
                text.count('"', opening.start(), at) >= 2
                and text[opening.start() - 1 : opening.start()] != "$"
            ):
                at = max(at, text.rfind("}"), text.rfind("]"))
        except (ValueError, RecursionError):
            raise UnreadableReply("The reply is too large or too deeply nested.") from None
        found.append((at - opening.start(), value))
    _, value = max(found, key=lambda one: one[0], default=(0, UnreadableReply("The reply holds no JSON.")))
    if isinstance(value, UnreadableReply):
        raise value
    return clean(value)


def _yaml_plan(text: str) -> dict[str, Any] | None:
    """A plan written as a plan file would be. Its unquoted scalars are left for the check to type."""
    if not _YAML_STEPS.search(text):
        return None
    # Imported here, so that a worker that meets no YAML never loads its parser.
    from sagaplan.plan.yaml import parse

    try:
        data, _, duplicates = parse(text)
    except InvalidPlan:
        return None
    if not isinstance(data, dict) or "action" in data or not isinstance(steps := data.get("steps"), list):
        return None
    if duplicates:
        raise UnreadableReply(duplicates[0].message)
    return data if steps and all(isinstance(step, dict) for step in steps) else None


def read_object(text: str) -> dict[str, Any]:
    """Read a plan or a ruling into its plain form. Whether it makes sense is for the check to say."""
    reply = _yaml_plan(text) or read_json(text)
    if isinstance(reply, list):
        reply = {"steps": reply}
    if not isinstance(reply, dict):
        raise UnreadableReply("The reply must be one JSON object.")
    if "steps" not in reply and isinstance(inner := reply.get("plan"), dict | list):
        rest = {key: value for key, value in reply.items() if key != "plan"}
        reply = rest | (inner if isinstance(inner, dict) else {"steps": inner})
    plain = _present(reply)
    if isinstance(plain.get("steps"), list):
        plain["steps"] = [_step(step) if isinstance(step, dict) else step for step in plain["steps"]]
    return plain


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: _value(value) for key, value in fields.items() if value is not None}


def _step(given: dict[str, Any]) -> dict[str, Any]:
    step = _present(given)
    if isinstance(step.get("options"), dict):
        # Strict mode makes the model spell out each option, and `approval: false` would be a loosening.
        options = _present(step.pop("options"))
        step |= {key: value for key, value in options.items() if value not in ([], False, "")}
    args = step.get("args")
    if isinstance(args, str):
        step["args"] = _value({AS_JSON: args})
    elif isinstance(args, list) and all(isinstance(pair, dict) and "name" in pair for pair in args):
        step["args"] = {str(pair["name"]): _value(pair.get("value")) for pair in args}
    return {key: value for key, value in step.items() if value != [] or key == "for_each"}


def _value(given: Any) -> Any:
    if not (isinstance(given, dict) and list(given) == [AS_JSON] and isinstance(given[AS_JSON], str)):
        return given
    try:
        return clean(json.loads(given[AS_JSON], strict=False))
    except (ValueError, RecursionError):
        raise UnreadableReply(
            f"{given[AS_JSON]!r:.100} is not valid JSON. A reference is text, so it goes in quotes."
        ) from None
