"""Turns the gold tasks of NesTools (Han et al., Apache-2.0) into toolboxes and plans."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from sagaplan import Plan, Toolbox
from tests.support.public_data import public_data

Task = dict[str, Any]
Api = dict[str, Any]

TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}


def tasks() -> list[Task]:
    file = public_data("nestools") / "test_data.jsonl"
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def sample_result(api: Api, seed: int = 0) -> dict[str, Any]:
    """A result of the declared types. Each field's value, booleans aside, is its own for each seed."""
    result = {}
    for index, (name, field) in enumerate(api["responses"].items()):
        text, number = f"{api['api_name']}.{name}.{seed}", seed * 100 + index
        values = {"str": text, "int": number, "float": number + 0.5, "bool": number % 2 == 0}
        result[name] = (values | {"list": [text], "dict": {"of": text}})[field["type"]]
    return result


def _sampler(api: Api) -> Callable[..., Any]:
    return lambda **args: sample_result(api)


def toolbox(
    task: Task, function_for: Callable[[Api], Callable[..., Any]] = _sampler, name: str = "nestools"
) -> Toolbox:
    """Declare the task's tools as reads. `function_for(api)` gives a function of keywords."""
    tools = Toolbox(name)
    for api in task["api"]:
        tools.add(
            api["api_name"],
            function_for(api),
            description=api["api_description"],
            input_schema=_schema(api["parameters"], api["required"]),
            output_schema=_schema(api["responses"], list(api["responses"])),
            effect="read",
        )
    return tools


def _schema(fields: dict[str, Any], required: list[str]) -> dict[str, Any]:
    properties = {name: field | {"type": TYPES[field["type"]]} for name, field in fields.items()}
    return {"type": "object", "properties": properties, "required": required}


def plan(task: Task) -> Plan:
    """The gold plan. Its steps are call_0, call_1 and so on."""
    references = {mark: f"${{{step}[{json.dumps(field)}]}}" for mark, (step, field) in _marks(task).items()}
    steps = [
        {"id": f"call_{index}", "tool": call["api_name"], "args": _replace(call["parameters"], references)}
        for index, call in enumerate(task["call"])
    ]
    return Plan.model_validate({"goal": task["task"], "steps": steps})


def gold_arguments(task: Task, results: Mapping[str, Any]) -> dict[str, Any]:
    """What must reach each step, given each step's result. It is worked out without sagaplan's references."""
    values = {mark: results[step][field] for mark, (step, field) in _marks(task).items()}
    return {f"call_{index}": _replace(call["parameters"], values) for index, call in enumerate(task["call"])}


def _marks(task: Task) -> dict[str, tuple[str, str]]:
    """The step and the field that each `API_call_N` stands for."""
    fields = {api["api_name"]: api["responses"] for api in task["api"]}
    return {
        mark: (f"call_{index}", field)
        for index, call in enumerate(task["call"])
        for mark, field in zip(call["responses"], fields[call["api_name"]], strict=True)
    }


def _replace(value: Any, marks: Mapping[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _replace(inner, marks) for key, inner in value.items()}
    if isinstance(value, list):
        return [_replace(inner, marks) for inner in value]
    return marks.get(value, value) if isinstance(value, str) else value
