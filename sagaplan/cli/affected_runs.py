"""Which open runs a toolbox would hold up or change, because it differs from the one that they began with."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, select

from sagaplan.activities.tool_compat import changes
from sagaplan.engine.ids import CallPath
from sagaplan.engine.machine import ENDINGS
from sagaplan.plan.check import check_stored
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.policy import Policy
from sagaplan.store import blobs, calls, ledger, requests, runs, tables
from sagaplan.tools.tool import Tool
from sagaplan.tools.toolbox import Toolbox

_OVER = ("done", "skipped", "compensating", "compensated", "compensation_failed")


def affected_runs(connection: Connection, tools: Toolbox) -> dict[str, list[str]]:
    """By run, oldest first, what has changed in the tools that it may still call or compensate."""
    table = tables.runs.c
    query = select(table.id).where(table.queue == tools.name, table.status.not_in(ENDINGS))
    found = {
        run: _faults(connection, run, tools) for run in connection.scalars(query.order_by(table.created_at))
    }
    return {run: faults for run, faults in found.items() if faults}


def _faults(connection: Connection, run: str, tools: Toolbox) -> list[str]:
    if (revision := runs.latest_revision(connection, run)) is None:
        return []
    plan, policies = (
        Plan.model_validate(blobs.opened(connection, revision.plan)),
        runs.policies_of(connection, run),
    )
    records = calls.rows(connection, run, [path.id for _, path, _ in _steps(plan.steps, set())])
    over = {*revision.passed, *(name for name, record in records.items() if record.status in _OVER)}
    ahead = list(_steps(plan.steps, over))
    faults: list[str] = []
    for _, _, step in ahead:
        for name in _tools_of(step, policies):
            faults += _of_call(name, policies.get(name), tools.get(name))
    for problem in check_stored(plan, tools.specs()).problems:
        misfits = (path for place, path, _ in ahead if problem.path.startswith(f"{place}.args"))
        faults += [f"the arguments of {path.id!r} do not fit" for path in misfits]
    for request in requests.open_requests(connection, run):
        if (tool := tools.get(request.tool or "")) and not _still_fits(
            request.args, policies.get(tool.name), tool
        ):
            faults.append(f"the arguments of {request.step!r} do not fit")
    for write in ledger.standing(connection, runs.get(connection, run).chain):
        then, tool = policies.get(write.tool or ""), tools.get(write.tool or "")
        if write.tool and tool is None and (then is None or then.undo):
            faults.append(f"{write.tool!r} is gone")
        elif then and then.undo and tool and tool.spec.policy.undo is None:
            faults.append(f"{write.tool!r} has changed its compensation")
        if then and then.undo and tool and tool.spec.policy.undo and then.queue != tool.spec.policy.queue:
            faults.append(f"{write.tool!r} has changed its queue")
    return list(dict.fromkeys(faults))


def _steps(
    steps: list[Step] | None, over: set[str], place: str = "", block: CallPath | None = None
) -> Iterator[tuple[str, CallPath, Step]]:
    """Each step at any depth, with its place in the plan, unless it or a block around it is over."""
    for index, step in enumerate(steps or ()):
        here, path = f"{place}steps[{index}]", CallPath(step.id, block=block)
        if path.id not in over:
            yield here, path, step
            yield from _steps(step.steps, over, f"{here}.", path)
            yield from _steps(step.fallback.steps if step.fallback else None, over, f"{here}.fallback.", path)


def _tools_of(step: Step, policies: dict[str, Policy]) -> Iterator[str]:
    own = policies.get(step.tool or "")
    fallbacks = [own.fallback if own else None, step.fallback.tool if step.fallback else None]
    return filter(None, [step.tool, *fallbacks, *step.tools])


def _of_call(name: str, then: Policy | None, tool: Tool[..., Any] | None) -> Iterator[str]:
    if tool is None:
        yield f"{name!r} is gone"
    elif then:
        moved = ["queue"] if then.queue != tool.spec.policy.queue else []
        yield from (f"{name!r} has changed its {part}" for part in changes(then, tool.spec.policy) + moved)


def _still_fits(shown: dict[str, Any], then: Policy | None, tool: Tool[..., Any]) -> bool:
    if then and then.signature == tool.spec.policy.signature:
        return True
    try:
        tool.parameters.keywords(shown, shown)
    except Exception:
        # A validator in the tool's own types may raise anything.
        return False
    return True
