"""Parses a model's reply leniently.

Besides the plain form, it reads the one that release 0.1.0 asked for in strict mode, with `options`, pairs
for `args` and `as_json`, because users' scripted models may still reply in it.
"""

import json
import re
from typing import Any

from sagaplan.errors import BadInput
from sagaplan.plan.jsondata import clean
from sagaplan.plan.problems import InvalidPlan

_FENCE = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)\n?[ \t]*```[ \t]*$", re.S | re.M)
_OPENING = re.compile(r"[{\[]")
_YAML_STEPS = re.compile(r"^steps:", re.M)
_MAX_CANDIDATES = 50
_AS_JSON = "as_json"
_DECIDING_KEYS = ("steps", "plan", "give_up", "action", "answer")


class UnreadableReply(BadInput):
    code = "BAD_SYNTAX"


def read_json(text: str) -> Any:
    """Parse the JSON in a reply, which may be the whole reply, in a code fence, or surrounded by prose."""
    for candidate in (text, *reversed(_FENCE.findall(text))):
        try:
            return clean(json.loads(candidate, strict=False))
        except (ValueError, RecursionError):
            continue
    return _find_json_in_prose(text)


def _find_json_in_prose(text: str) -> Any:
    """Return the longest JSON value in the text.

    Raise UnreadableReply if a longer stretch is invalid JSON, so that a fragment of a broken reply is not
    mistaken for the whole reply.
    """
    nothing = (0, UnreadableReply("The reply holds no JSON."))
    _, value = max(_json_stretches(text), key=lambda candidate: candidate[0], default=nothing)
    if isinstance(value, UnreadableReply):
        raise value
    return clean(value)


def _json_stretches(text: str) -> list[tuple[int, Any]]:
    """The length of each stretch that begins like JSON, with its value or else an UnreadableReply."""
    found: list[tuple[int, Any]] = []
    position = 0
    while (opening := _OPENING.search(text, position)) and len(found) < _MAX_CANDIDATES:
        try:
            value, position = json.JSONDecoder(strict=False).raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            value = UnreadableReply(f"The reply is not valid JSON: {error}.")
            position = max(error.pos, opening.end())
            if (
                text.count('"', opening.start(), position) >= 2
                and text[opening.start() - 1 : opening.start()] != "$"
            ):
                position = max(position, text.rfind("}"), text.rfind("]"))
        except (ValueError, RecursionError):
            raise UnreadableReply("The reply is too large or too deeply nested.") from None
        found.append((position - opening.start(), value))
    return found


def _is_decision(value: Any) -> bool:
    if isinstance(value, list):
        return any(isinstance(step, dict) and "id" in step and "tool" in step for step in value)
    return isinstance(value, dict) and any(value.get(key) for key in _DECIDING_KEYS)


def _refuse_two_decisions(text: str) -> None:
    """A model that thinks aloud may write a plan that it then rejects. No guess may choose between them."""
    decisions = [value for _, value in _json_stretches(text) if _is_decision(value)]
    if any(other != decisions[0] for other in decisions[1:]):
        raise UnreadableReply("The reply holds more than one plan or decision. Give only the final one.")


def _refuse_contradiction(reply: dict[str, Any]) -> None:
    action = str(reply.get("action", "")).strip().lower()
    other = "give_up" if reply.get("give_up") else action if action in ("continue", "respond") else None
    if other and reply.get("steps"):
        raise UnreadableReply(f'The reply has "steps" and also says "{other}". Give only one of them.')


def _yaml_plan(text: str) -> dict[str, Any] | None:
    """Parse a reply that is written like a YAML plan file, or return None if it is not one.

    The types of its unquoted scalars are left for the check to decide.
    """
    if not _YAML_STEPS.search(text):
        return None
    # This is imported here so that a worker that sees no YAML never loads the parser.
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
    """Parse a plan or a replanning decision into its plain form. The caller validates its content."""
    reply: Any = _yaml_plan(text)
    if reply is None:
        reply = read_json(text)
        _refuse_two_decisions(text)
    if isinstance(reply, list):
        reply = {"steps": reply}
    if not isinstance(reply, dict):
        raise UnreadableReply("The reply must be one JSON object.")
    if "steps" not in reply and isinstance(inner := reply.get("plan"), dict | list):
        rest = {key: value for key, value in reply.items() if key != "plan"}
        reply = rest | (inner if isinstance(inner, dict) else {"steps": inner})
    plain = _without_nulls(reply)
    _refuse_contradiction(plain)
    _normalize_steps(plain)
    return plain


def _normalize_steps(part: Any) -> None:
    """Put the `steps` of a reply, a block or a fallback into their plain form."""
    if isinstance(part, dict) and isinstance(part.get("steps"), list):
        part["steps"] = [_normalize_step(step) if isinstance(step, dict) else step for step in part["steps"]]


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: _unwrap_json(value) for key, value in fields.items() if value is not None}


def _normalize_step(given: dict[str, Any]) -> dict[str, Any]:
    step = _without_nulls(given)
    if isinstance(step.get("options"), dict):
        # Strict mode makes the model give every option, so empty ones are dropped. Otherwise `approval:
        # false` would count as loosening the tool's policy.
        options = _without_nulls(step.pop("options"))
        step |= {key: value for key, value in options.items() if value not in ([], False, "")}
    for key in ("args", "inputs"):
        named = step.get(key)
        if isinstance(named, str):
            step[key] = _unwrap_json({_AS_JSON: named})
        elif isinstance(named, list) and all(isinstance(pair, dict) and "name" in pair for pair in named):
            step[key] = {str(pair["name"]): _unwrap_json(pair.get("value")) for pair in named}
    for part in (step, step.get("fallback")):
        _normalize_steps(part)
    return {
        key: value for key, value in step.items() if value != [] or key in ("for_each", "value", "result")
    }


def _unwrap_json(given: Any) -> Any:
    """Decode a value that strict mode wrapped as `{"as_json": TEXT}`. Return any other value as it is."""
    if not (isinstance(given, dict) and list(given) == [_AS_JSON] and isinstance(given[_AS_JSON], str)):
        return given
    try:
        return clean(json.loads(given[_AS_JSON], strict=False))
    except (ValueError, RecursionError):
        raise UnreadableReply(
            f"{given[_AS_JSON]!r:.100} is not valid JSON. A reference is text, so it goes in quotes."
        ) from None
