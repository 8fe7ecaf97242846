"""The JSON Schema of a plan file, for editors."""

from collections.abc import Mapping
from typing import Any

from sagaplan.plan import limits
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import COMPANIONS, KIND_KEYS, NEVER_WRITTEN
from sagaplan.plan.policy import Schema, ToolSpec

_HELP = {
    "version": "The version of the plan language.",
    "goal": "What the plan is for.",
    "reasoning": "Why the plan has these steps.",
    "inputs": "A JSON Schema for each input. One with no default is required.",
    "steps": "In any order. References and after decide when each runs.",
    "result": "The run's result. It may contain references.",
    "timeout": "Seconds, or text such as 90s: a deadline, one attempt's limit, or how long to wait.",
    "max_parallel": "The maximum number of calls that run at once.",
    "on_failure": "What happens once a step's retries and fallback have all failed.",
    "matches": "For a playbook: the goals that it matches.",
    "id": "The name by which other steps refer to this one.",
    "description": "What the step is for.",
    "tool": "The tool to call.",
    "args": "The tool's arguments. They may contain references, such as ${order.id}.",
    "until": "Call this read again until these conditions are true.",
    "every": "The pause between polls: seconds, or text such as 5s.",
    "within": "How long to poll: seconds, or text such as 5m.",
    "task": "What the model is to work out.",
    "tools": "The reads that a task may use.",
    "returns": "The JSON Schema of the result. By default text, or for a receive anything.",
    "wait": "How long to sleep: seconds, or text such as 10m.",
    "ask": "A question for a person.",
    "roles": "Whoever answers needs one of these roles.",
    "by": "Only these people may answer.",
    "after": "Steps that must end first.",
    "when": "Skip the step unless these conditions are true.",
    "assert": "Fail the step before it runs unless these conditions are true.",
    "for_each": "A list, or a reference to one. The step runs for each ${item}.",
    "retry": "The number of attempts, no more than the tool allows.",
    "approval": "Wait for approval even if the tool does not need it.",
    "fallback": "Another call, a block or a value, for when the step fails.",
    "reflect": "Consult the replanner after this step.",
    "value": "The result to use. Not for a write.",
    "receive": "What another system will send to this step.",
    "keep": "Once the block has finished, its writes stay even if the run rolls back.",
    "playbook": "The playbook whose steps make up this block.",
    "as": "Another name for item.",
    "on_item_failure": "With skip, a failed item is compensated and left out, and the others go on.",
    "max_failures": "With on_item_failure: skip, how many items may fail before the step does.",
    "repeat_while": (
        "Run the step again while these conditions are true. previous is the last round's result."
    ),
    "max_rounds": "The step fails if repeat_while is still true after this many rounds.",
    "lock": "A name, or a list of names, to lock. Only one step in any run can lock a name at a time.",
    "attempts": "Total tries, counting the first.",
}
_OWN_HELP = {
    "Plan": {"description": "For a playbook: what it does. With it, the model may use it as a step."},
    "Step": {
        "value": "The step's result, which may contain expressions. Nothing is called.",
        "steps": "The steps of this block, which is undone as one if any of them fails.",
        "result": "The block's result. By default, an object of its steps' results.",
        "inputs": "The playbook's inputs. They may contain references.",
        "max_parallel": "The maximum number of for_each items that run at once.",
    },
    "Fallback": {
        "steps": "A block to run instead.",
        "result": "The result of these steps. By default, an object of their results.",
    },
}
"""Help for the keys that mean something else in one part."""
_SCALAR = ["string", "number", "boolean"]
"""The types allowed for text.

An editor reads an unquoted `2024` as a number, but sagaplan takes it as text.
"""


def plan_schema(tools: Mapping[str, ToolSpec] | None = None) -> Schema:
    """Return the JSON Schema of a plan file.

    If `tools` is given, an editor can also complete their names and arguments. The types of the arguments are
    left to the check.
    """
    schema = Plan.model_json_schema()
    for part in (schema, *schema["$defs"].values()):
        help_texts = _HELP | _OWN_HELP.get(part["title"], {})
        part["properties"] = {
            key: _with_short_forms(key, field) | {"description": help_texts[key]}
            for key, field in part["properties"].items()
            if key not in NEVER_WRITTEN
        }
    step = schema["$defs"]["Step"]
    step["oneOf"] = [{"required": [kind]} for kind in KIND_KEYS]
    step["dependentRequired"] = {key: [other] for key, other in COMPANIONS.items()}
    schema["properties"]["steps"]["maxItems"] = limits.STEPS
    if tools:
        for part, args_required in ((step, True), (schema["$defs"]["Fallback"], False)):
            part["properties"]["tool"] = {"description": _HELP["tool"], "enum": list(tools)}
            part["allOf"] = [_arguments_schema(spec, args_required) for spec in tools.values()]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "sagaplan plan"}


def _with_short_forms(key: str, field: Schema) -> Schema:
    """Extend a field's schema to allow the short forms that a file may use.

    The schema that pydantic generates describes the values only after they have been parsed.
    """
    forms = [choice for choice in field.get("anyOf", [field]) if choice.get("type") != "null"]
    form = {name: value for name, value in forms[0].items() if name not in ("title", "default")}
    if key == "for_each":
        form = {"type": ["string", "array"]}
    elif key == "retry":
        form = {"anyOf": [{"type": "integer", "minimum": 1}, form]}
    elif key == "lock" or form.get("items") == {"type": "string"}:
        form = {"type": [*_SCALAR, "array"], "items": {"type": _SCALAR}}
    elif form == {"type": "string"}:
        form = {"type": _SCALAR}
    return form


def _arguments_schema(spec: ToolSpec, args_required: bool) -> Schema:
    """Return the rule that describes `args` when `tool` names this tool."""
    fields: dict[str, Any] = spec.input_schema.get("properties", {})
    required = spec.input_schema.get("required", [])
    args = {"properties": {name: _field_hints(field) for name, field in fields.items()}, "required": required}
    then: Schema = {"properties": {"args": args, "tool": {"description": spec.description}}}
    if args_required and required:
        then["required"] = ["args"]
    return {"if": {"properties": {"tool": {"const": spec.name}}, "required": ["tool"]}, "then": then}


def _field_hints(field: Any) -> Schema:
    if not isinstance(field, dict):
        return {}
    described = {key: field[key] for key in ("description", "default") if key in field}
    return described | ({"examples": field["enum"]} if "enum" in field else {})
