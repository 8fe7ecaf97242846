"""Seeded changes that make a valid NesTools plan surely wrong, each with the code that must catch it."""

import copy
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sagaplan.plan.expr.references import references_in
from tests.support import nestools

Steps = list[dict[str, Any]]

_LITERALS = {"str": "seven", "float": 2.5, "bool": True, "list": [1], "dict": {"a": 1}}


@dataclass(frozen=True)
class Mutant:
    kind: str
    code: str
    plan: dict[str, Any]


def mutants(task: nestools.Task, rng: random.Random) -> Iterator[Mutant]:
    """One of each kind that the task allows."""
    gold = nestools.plan(task).document()
    apis = {api["api_name"]: api for api in task["api"]}
    for kind, (code, mutate) in _KINDS.items():
        plan = copy.deepcopy(gold)
        if mutate(plan["steps"], apis, rng):
            yield Mutant(kind, code, plan)


def _typo(name: str, taken: Any, rng: random.Random) -> str:
    while name in taken:
        at = rng.randrange(len(name))
        name = name[:at] + rng.choice(["x", name[at] * 2, "_"]) + name[at + 1 :]
    return name


def _arguments(steps: Steps) -> list[tuple[dict[str, Any], str]]:
    return [(step, name) for step in steps for name in step.get("args", {})]


def _linked(steps: Steps) -> list[tuple[dict[str, Any], str, dict[str, Any]]]:
    by_id = {step["id"]: step for step in steps}
    return [
        (step, name, by_id[reference.paths[0].root])
        for step, name in _arguments(steps)
        for reference in references_in(step["args"][name])
    ]


def _tool(steps: Steps, apis: Any, rng: random.Random) -> bool:
    step = rng.choice(steps)
    step["tool"] = _typo(step["tool"], apis, rng)
    return True


def _argument(steps: Steps, apis: Any, rng: random.Random) -> bool:
    if not (choices := _arguments(steps)):
        return False
    step, name = rng.choice(choices)
    step["args"][_typo(name, apis[step["tool"]]["parameters"], rng)] = step["args"].pop(name)
    return True


def _missing(steps: Steps, apis: Any, rng: random.Random) -> bool:
    if not (choices := [(step, name) for step in steps for name in apis[step["tool"]]["required"]]):
        return False
    step, name = rng.choice(choices)
    del step["args"][name]
    return True


def _field(steps: Steps, apis: Any, rng: random.Random) -> bool:
    if not (choices := _linked(steps)):
        return False
    step, name, source = rng.choice(choices)
    fields = apis[source["tool"]]["responses"]
    step["args"][name] = f"${{{source['id']}[{json.dumps(_typo(rng.choice(list(fields)), fields, rng))}]}}"
    return True


def _literal_type(steps: Steps, apis: Any, rng: random.Random) -> bool:
    if not (choices := _arguments(steps)):
        return False
    step, name = rng.choice(choices)
    wanted = apis[step["tool"]]["parameters"][name]["type"]
    step["args"][name] = rng.choice([value for kind, value in _LITERALS.items() if kind != wanted])
    return True


def _reference_type(steps: Steps, apis: Any, rng: random.Random) -> bool:
    choices = [
        (step, name, f"${{{source['id']}[{json.dumps(field)}]}}")
        for index, step in enumerate(steps)
        for name, wanted in apis[step["tool"]]["parameters"].items()
        for source in steps[:index]
        for field, given in apis[source["tool"]]["responses"].items()
        if not _may_fit(given["type"], wanted["type"])
    ]
    if not choices:
        return False
    step, name, reference = rng.choice(choices)
    step.setdefault("args", {})[name] = reference
    return True


def _may_fit(given: str, wanted: str) -> bool:
    return given == wanted or (given in ("int", "float") and wanted in ("int", "float", "str"))


def _cycle(steps: Steps, apis: Any, rng: random.Random) -> bool:
    if not (choices := _linked(steps)):
        return False
    step, _, source = rng.choice(choices)
    source.update(rng.choice([{"after": [step["id"]]}, {"when": f"${{{step['id']}}}"}]))
    return True


_KINDS = {
    "tool": ("UNKNOWN_TOOL", _tool),
    "argument": ("UNKNOWN_ARGUMENT", _argument),
    "missing argument": ("MISSING_ARGUMENT", _missing),
    "field": ("UNKNOWN_FIELD", _field),
    "type of a literal": ("WRONG_TYPE", _literal_type),
    "type of a reference": ("WRONG_TYPE", _reference_type),
    "cycle": ("CYCLE", _cycle),
}
