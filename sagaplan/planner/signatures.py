"""Describes tools and playbooks to the model, as signatures."""

import re
from collections.abc import Iterable, Iterator

from sagaplan.llm.context import cut_text
from sagaplan.plan.model import Plan
from sagaplan.plan.policy import Policy, ToolSpec
from sagaplan.planner.type_notation import Document, Notation

_DESCRIPTION_TOKENS = 2_000


def description(text: str) -> str:
    return cut_text(text, _DESCRIPTION_TOKENS)


def of_tools(tools: Iterable[ToolSpec], notation: Notation) -> str:
    """Return the tools' signatures, followed by the types that `notation` has not defined before."""
    specs = sorted(tools, key=lambda spec: spec.name)
    inputs = [Document(spec.input_schema) for spec in specs]
    outputs = {spec.name: Document(spec.output_schema) for spec in specs if spec.output_schema}
    notation.survey(inputs, outputs.values())
    entries = []
    for spec, takes in zip(specs, inputs, strict=True):
        signature = spec.name + notation.parameters(takes)
        if gives := outputs.get(spec.name):
            signature += f" -> {notation.result(gives, f'{spec.name} result')}"
        about = dict.fromkeys([spec.description, str(spec.input_schema.get("description", ""))])
        undo = spec.undo_description and f"Its undo: {spec.undo_description}"
        entries.append(_entry(signature, _tags(spec), "\n".join([*about, undo])))
    return _listing(entries, notation)


def of_playbook(name: str, plan: Plan, policies: Iterable[Policy], notation: Notation) -> str:
    """Return a playbook's signature. `policies` are those of the tools that it calls."""
    required = [key for key, schema in plan.inputs.items() if "default" not in schema]
    signature = name + notation.parameters(Document({"properties": plan.inputs, "required": required}))
    result = dict.fromkeys(step.id for step in plan.steps) if plan.result is None else plan.result
    if isinstance(result, dict):
        signature += " -> {" + ", ".join(result) + "}"
    writes = [policy for policy in policies if policy.writes]
    effect = "write, can be undone" if all(one.undo for one in writes) else "irreversible write"
    return _listing([_entry(signature, [effect if writes else "read"], plan.description or "")], notation)


def _tags(spec: ToolSpec) -> Iterator[str]:
    policy = spec.policy
    if policy.undo:
        yield f"write, undone by {policy.undo.name}"
    else:
        yield "irreversible write" if policy.writes else "read"
    if policy.gate:
        yield "may need approval" if policy.gate.conditional else "needs approval"
    yield from (f"must follow {' or '.join(group)}" for group in policy.requires)


def _entry(signature: str, tags: Iterable[str], about: str) -> str:
    """A description's lines are indented, so that none of them can pass for a heading of the prompt."""
    lines = filter(None, map(str.strip, description(about).splitlines()))
    return (f"{signature}\n [{'; '.join(tags)}] " + "\n ".join(lines)).rstrip()


def _listing(entries: list[str], notation: Notation) -> str:
    # Descriptions may come from a remote server, which must not be able to speak as the operator.
    return re.sub(r"(?i)<(?=\s*/?\s*policy\s*>)", "&lt;", "\n".join([*entries, *notation.definitions()]))
