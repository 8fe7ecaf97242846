"""The schemas that replies are held to. They keep OpenAI's strict rules, so they have no free-form object."""

from collections.abc import Collection

from sagaplan.llm.exchange import Format
from sagaplan.plan.policy import Schema

AS_JSON = "as_json"
_NAMES_LISTED = 250
"""Past this, strict mode limits the length of an enum's values."""

_NOTE = """\
Your reply is held to a schema that changes the spelling of a step, not its meaning:
- The step's kind (tool, task, wait or ask) comes first, then "id".
- "args" is a list of {"name", "value"} pairs.
- Any other object (an argument's value, a list of objects, "returns", "result", "fallback") is written as \
{"as_json": TEXT}, where TEXT is its JSON.
- when, assert, for_each, until, every, within, fallback, approval and reflect go in "options".
- Give null, [] or false for a field that you do not need, but leave an unneeded argument out of "args".
- Where you would leave "result" out, give null.
For example: {"tool":"send","id":"mail","description":null,"args":[{"name":"to","value":"${user.email}"},\
{"name":"headers","value":{"as_json":"{\\"urgent\\":true}"}}],"after":[],"options":null}"""


def _record(**fields: Schema) -> Schema:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def _listed(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _optional(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def _defined(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


_TEXT: Schema = {"type": "string"}
_TEXTS = _listed(_TEXT)
_FLAG: Schema = {"type": "boolean"}
_SCALARS = [_TEXT, {"type": "number"}, _FLAG]


def _definitions(tools: Collection[str]) -> Schema:
    names = sorted(tools)
    json, tool = _defined("json"), _defined("tool")
    head = {"id": _TEXT, "description": _optional(_TEXT)}
    tail = {"after": _TEXTS, "options": _optional(_defined("options"))}
    args = _listed(_record(name=_TEXT, value=_defined("value")))
    return {
        "tool": {**_TEXT, "enum": names} if 0 < len(names) <= _NAMES_LISTED else _TEXT,
        "json": _record(**{AS_JSON: _TEXT}),
        "value": {"anyOf": [*_SCALARS, {"type": "null"}, _listed({"anyOf": _SCALARS}), json]},
        "options": _record(
            **{"when": _TEXTS, "assert": _TEXTS},
            for_each=_defined("value"),
            until=_TEXTS,
            every=_optional(_TEXT),
            within=_optional(_TEXT),
            fallback=_optional(json),
            approval=_FLAG,
            reflect=_FLAG,
        ),
        # Strict mode wants the choices of an anyOf to start with different keys.
        "step": {
            "anyOf": [
                _record(tool=tool, **head, args=args, **tail),
                _record(task=_TEXT, **head, tools=_listed(tool), returns=_optional(json), **tail),
                _record(wait=_TEXT, **head, **tail),
                _record(ask=_TEXT, **head, returns=_optional(json), **tail),
            ]
        },
    }


def plan_format(tools: Collection[str]) -> Format:
    schema = _record(
        reasoning=_TEXT, steps=_listed(_defined("step")), result=_defined("value"), give_up=_optional(_TEXT)
    )
    return Format("plan", schema | {"$defs": _definitions(tools)}, _NOTE)


def decision_format(tools: Collection[str], actions: Collection[str]) -> Format:
    schema = _record(
        reasoning=_TEXT,
        action={**_TEXT, "enum": list(actions)},
        steps=_listed(_defined("step")),
        result=_defined("value"),
        answer=_optional(_TEXT),
        citations=_TEXTS,
        reason=_optional(_TEXT),
    )
    return Format("ruling", schema | {"$defs": _definitions(tools)}, _NOTE)
