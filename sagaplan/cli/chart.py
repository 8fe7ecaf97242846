"""Draws a dry run as a Mermaid chart. A block is a frame around its steps."""

import re
from collections.abc import Iterator, Sequence

from sagaplan.plan.dry_run import DryRun, StepPreview
from sagaplan.plan.durations import format_duration
from sagaplan.plan.policy import ApprovalPolicy


def chart_of(dry_run: DryRun) -> str:
    return "\n".join(
        [
            "flowchart TD",
            *(f"  {line}" for line in _draw(dry_run.steps, "s", "", dry_run)),
            "  classDef write fill:#fff3cd,stroke:#997404,color:#000",
            "  classDef irreversible fill:#f8d7da,stroke:#b02a37,color:#000",
        ]
    )


def _draw(steps: Sequence[StepPreview], stem: str, prefix: str, dry_run: DryRun) -> Iterator[str]:
    """`stem` starts the ids of the nodes, and `prefix` the dotted names of the steps."""
    nodes = {step.id: f"{stem}{index}" for index, step in enumerate(steps)}
    for step in steps:
        node, name = nodes[step.id], prefix + step.id
        words = list(map(_escaped, _label(step, name in dry_run.no_return)))
        if step.steps:
            # The title of a frame has room for only one line.
            yield from _frame(node, ", ".join(words), _draw(step.steps, f"{node}s", f"{name}.", dry_run))
        else:
            calls = [call for call in step.calls if call.effect == "write"]
            style = (
                ":::irreversible" if any(call.irreversible for call in calls) else ":::write" if calls else ""
            )
            opening, closing = ("{{", "}}") if step.gated or step.kind == "ask" else ("[", "]")
            yield f'{node}{opening}"{"<br/>".join(words)}"{closing}{style}'
        if step.fallback_steps:
            inner = _draw(step.fallback_steps, f"{node}f", f"{name}.", dry_run)
            yield from _frame(f"{node}f", f"fallback of {_escaped(step.id)}", inner)
            yield f"{node} -.-> {node}f"
    yield from (
        f"{nodes[need]} --> {nodes[step.id]}" for step in steps for need in step.needs if need in nodes
    )


def _frame(node: str, title: str, lines: Iterator[str]) -> Iterator[str]:
    yield f'subgraph {node}["{title}"]'
    yield from (f"  {line}" for line in lines)
    yield "end"


def _label(step: StepPreview, is_no_return: bool) -> Iterator[str]:
    yield step.id
    repeated = "" if step.items == 1 else " for each item" if step.items is None else f" × {step.items}"
    yield (step.call.tool if step.call else step.kind) + (" in a loop" if step.repeats else repeated)
    if step.gated:
        yield describe_approval(step.call.gate if step.call else ApprovalPolicy())
    if step.call and step.call.effect == "write":
        yield f"undone by {step.call.undo}" if step.call.undo else "cannot be undone"
    yield from (f"falls back on {fallback.tool}" for fallback in step.fallbacks)
    if is_no_return:
        yield "point of no return"


def _escaped(text: str) -> str:
    """Escape all but plain characters as numeric entities. Mermaid reads labels as HTML and Markdown."""
    return re.sub(r"[^\w ×-]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"#{ord(match.group())};", text)


def describe_approval(approval: ApprovalPolicy | None) -> str:
    if approval is None:
        return "no approval"
    words = ["may need" if approval.conditional else "needs"]
    words.append("approval" if approval.quorum == 1 else f"{approval.quorum} approvals")
    if approval.roles:
        words.append(f"by {' or '.join(approval.roles)}")
    if approval.named:
        words.append("from people whom the tool names")
    if approval.not_requester:
        words.append("(not the requester)")
    if approval.expires:
        words.append(f"within {format_duration(approval.expires)}")
    return " ".join(words)
