"""Writes a plan to a file for a person to read and edit."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from sagaplan.errors import BadInput, Refused
from sagaplan.plan.check.secret_types import holds_secret, secrets_of_input
from sagaplan.plan.expr.references import references_in
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import as_written
from sagaplan.plan.yaml import read_plain_scalar


def with_defaults(plan: Plan, inputs: Mapping[str, Any]) -> Plan:
    """Return the plan with these values as its inputs' defaults, so that the file runs as it is.

    A secret is left out, and must be given to each run.
    """
    declared = {
        name: plan.inputs.get(name, {}) | {"default": value}
        for name, value in inputs.items()
        if not holds_secret(secrets_of_input(plan.inputs.get(name, {})))
    }
    return plan.model_copy(update={"inputs": plan.inputs | declared})


def as_playbook(plan: Plan, unused: Collection[str], matches: Sequence[str]) -> Plan:
    """Turn a run's plan into a playbook that runs without the replanner, leaving out the `unused` steps.

    A playbook step is written by name, so that it follows later changes to that playbook. If the plan has no
    usable `result`, as when the model wrote the answer, the playbook returns the result of each step.
    """
    removed = set(unused)
    steps = [step.model_copy(update={"reflect": False}) for step in plan.steps if step.id not in removed]
    for step in steps:
        if lost := removed.intersection(step.needs()):
            raise Refused(
                f"The step {step.id!r} refers to {min(lost)!r}, which failed in that run, so its plan cannot "
                "be saved as it is. Run the goal again, or write the playbook by hand.",
                code="NOT_SAVEABLE",
            )
    result = plan.result
    if result is None or any(
        name in removed for reference in references_in(result) for name in reference.names
    ):
        result = {step.id: f"${{{step.id}}}" for step in steps if step.kind != "wait"}
    return as_written(plan.model_copy(update={"steps": steps, "result": result, "matches": list(matches)}))


def _document(plan: Plan) -> dict[str, Any]:
    document = as_written(plan).document()
    return {key: document.pop(key) for key in ("goal", "matches") if key in document} | document


def plan_as_yaml(plan: Plan) -> str:
    return _to_yaml(_document(plan))


def write_plan(plan: Plan, path: Path, *, force: bool) -> None:
    text = (
        plan_as_yaml(plan)
        if path.suffix != ".json"
        else json.dumps(_document(plan), ensure_ascii=False, indent=2) + "\n"
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        if isinstance(error, FileExistsError) and path.is_file():
            raise taken(path) from None
        raise BadInput(f"Cannot write {path}: {error.strerror}. Choose another path with --out.") from None


def taken(path: Path) -> BadInput:
    """Return the error for an output file that already exists."""
    return BadInput(f"{path} exists. Choose another path with --out, or pass --force.", code="FILE_EXISTS")


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        """Indent a list under its key."""
        super().increase_indent(flow, False)


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # PyYAML decides what to quote by the rules of YAML 1.1, under which `1e3` and `09` are text. A plan is
    # read as YAML 1.2, under which they are numbers.
    style = '"' if not text.isprintable() else None if isinstance(read_plain_scalar(text), str) else "'"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def _to_yaml(document: object) -> str:
    # The round trip through JSON makes a value that is used twice be written twice, not as an alias.
    data = json.loads(json.dumps(document))
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
