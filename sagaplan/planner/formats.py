"""The JSON Schemas that constrain the model's replies.

They follow the rules of OpenAI's strict mode, so they contain no free-form objects.
"""

from collections.abc import Collection

from sagaplan.llm.exchange import Format
from sagaplan.plan.policy import Schema

AS_JSON = "as_json"
_MAX_ENUM_NAMES = 250
"""For an enum with more values than this, strict mode limits the length of the values."""

_STRICT_NOTE = """\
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


def _object(**fields: Schema) -> Schema:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _optional(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


_TEXT: Schema = {"type": "string"}
_TEXTS = _array(_TEXT)
_BOOLEAN: Schema = {"type": "boolean"}
_SCALARS = [_TEXT, {"type": "number"}, _BOOLEAN]


def _definitions(tools: Collection[str], playbooks: Collection[str]) -> Schema:
    names = sorted(tools)
    json, tool = _ref("json"), _ref("tool")
    head = {"id": _TEXT, "description": _optional(_TEXT)}
    tail = {"after": _TEXTS, "options": _optional(_ref("options"))}
    args = _array(_object(name=_TEXT, value=_ref("value")))
    playbook_step = _object(playbook={**_TEXT, "enum": sorted(playbooks)}, **head, inputs=args, **tail)
    return {
        "tool": {**_TEXT, "enum": names} if 0 < len(names) <= _MAX_ENUM_NAMES else _TEXT,
        "json": _object(**{AS_JSON: _TEXT}),
        "value": {"anyOf": [*_SCALARS, {"type": "null"}, _array({"anyOf": _SCALARS}), json]},
        "options": _object(
            **{"when": _TEXTS, "assert": _TEXTS},
            for_each=_ref("value"),
            until=_TEXTS,
            every=_optional(_TEXT),
            within=_optional(_TEXT),
            fallback=_optional(json),
            approval=_BOOLEAN,
            reflect=_BOOLEAN,
        ),
        # Strict mode requires the choices of an anyOf to start with different keys.
        "step": {
            "anyOf": [
                _object(tool=tool, **head, args=args, **tail),
                _object(task=_TEXT, **head, tools=_array(tool), returns=_optional(json), **tail),
                _object(wait=_TEXT, **head, **tail),
                _object(ask=_TEXT, **head, returns=_optional(json), **tail),
                *([playbook_step] if playbooks else []),
            ]
        },
    }


def plan_format(tools: Collection[str], playbooks: Collection[str] = ()) -> Format:
    schema = _object(
        reasoning=_TEXT, steps=_array(_ref("step")), result=_ref("value"), give_up=_optional(_TEXT)
    )
    return Format("plan", schema | {"$defs": _definitions(tools, playbooks)}, _STRICT_NOTE)


def decision_format(
    tools: Collection[str], actions: Collection[str], playbooks: Collection[str] = ()
) -> Format:
    schema = _object(
        reasoning=_TEXT,
        action={**_TEXT, "enum": list(actions)},
        steps=_array(_ref("step")),
        result=_ref("value"),
        answer=_optional(_TEXT),
        citations=_TEXTS,
        reason=_optional(_TEXT),
    )
    return Format("ruling", schema | {"$defs": _definitions(tools, playbooks)}, _STRICT_NOTE)
