"""Assembles the messages for the model. What changes least comes first, so that providers can cache it."""

from collections.abc import Iterable
from typing import Any

from sagaplan.llm.exchange import Message
from sagaplan.plan.durations import format_duration, seconds
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import as_written
from sagaplan.plan.policy import ToolSpec
from sagaplan.planner import rules, signatures
from sagaplan.planner.offer import OfferedTools, tools_in
from sagaplan.planner.rules import TASK

__all__ = ["TASK"]

_HIDDEN_NAME_CHARACTERS = 8_000
_DURATION_KEYS = ("wait", "every", "within", "timeout")


def system(offered: OfferedTools, instructions: str) -> Message:
    tools = signatures.of_tools(offered.shown.values(), offered.notation)
    playbooks = [
        signatures.of_playbook(
            name, plan, (offered.usable[tool].policy for tool in tools_in(plan)), offered.notation
        )
        for name, plan in sorted(offered.playbooks.items())
    ]
    content = paragraphs(
        rules.PLANNING,
        policy(instructions),
        section("Tools", rules.TOOLS, tools) if tools else section("Tools", "There are none."),
        section("Playbooks", rules.PLAYBOOKS, *playbooks) if playbooks else "",
        _hidden_tools(offered.hidden()),
    )
    return {"role": "system", "content": content}


def _hidden_tools(names: list[str]) -> str:
    """List the names that fit. They are given with the most relevant first."""
    room, listed = _HIDDEN_NAME_CHARACTERS, []
    for name in names:
        if (room := room - len(name) - 2) >= 0:
            listed.append(name)
    rest = len(names) - len(listed)
    more = f", and {rest:,} more, which you can ask for by what they do" if rest else ""
    return section("Other tools", rules.HIDDEN_TOOLS, ", ".join(sorted(listed)) + more) if names else ""


def user(*parts: str) -> Message:
    return {"role": "user", "content": paragraphs(*parts)}


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def section(title: str, *lines: str) -> str:
    """Return a titled section of a prompt, or an empty string if it has no content."""
    return "\n".join([f"# {title}", *lines]) if any(lines) else ""


def policy(instructions: str) -> str:
    """Return the section with the operator's standing policy, if there is one."""
    return instructions and section("Policy", rules.POLICY, f"<policy>\n{instructions}\n</policy>")


def actions(allowed: Iterable[str]) -> str:
    """Return the section that describes the actions that the replanner may choose from."""
    return section("Reply with one of these, as JSON", *(f"- {rules.ACTIONS[name]}" for name in allowed))


def description(spec: ToolSpec) -> str:
    return signatures.description(spec.description)


def spelled(plan: Plan) -> dict[str, Any]:
    """Return a plan in the spelling that the rules teach."""
    document = as_written(plan).document()
    parts = [document]
    for part in parts:
        for key in part.keys() & _DURATION_KEYS:
            if seconds(text := format_duration(part[key]), zero=True) == part[key]:
                part[key] = text
        parts += [*part.get("steps", ()), *part.get("fallback", {}).get("steps", ())]
    return document
