"""What a run's plan says of a `receive` call, so that a sender hears at once of a wrong step or value."""

from sqlalchemy import Connection

from sagaplan.engine.ids import CallPath
from sagaplan.errors import BadInput, NotFound
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.parts import walk
from sagaplan.plan.policy import Schema
from sagaplan.plan.problems import did_you_mean
from sagaplan.plan.transport import unpack
from sagaplan.store import blobs, calls, retries, runs


def returns_of(connection: Connection, run: str, call: str) -> Schema:
    """The schema of what a call takes, which is empty while its step is not known.

    Raises if the plan is known and has no such `receive`.
    """
    path = CallPath.parse(call)
    plan = _plan(connection, run)
    if path.id != call or path.task or not call.isprintable() or not 0 < len(call) <= 1000:
        raise _unknown(f"{call[:200]!r} is not a step's id. Give one such as shipped or people[3].shipped.")
    if plan is None:
        return {}
    steps, step = plan.steps, None
    for part in reversed(path.ancestry):
        if step and step.playbook and not steps:
            # A playbook's steps are copied in when the plan is accepted.
            return {}
        if (step := next((one for one in steps if one.id == part.step), None)) is None:
            hint = did_you_mean(part.step, [one.id for one in steps]) or _receivers(plan)
            raise _unknown(f"Run {run!r} has no step {call[:200]!r}.{hint}")
        if part is path and step.receive is None:
            message = f"Step {call!r} of run {run!r} is not a receive step, so it takes no value."
            hint = f" To answer it: sagaplan answer {run} '{call}' VALUE" if step.ask else _receivers(plan)
            raise BadInput(message + hint, code="NOT_A_RECEIVE")
        _check_index(connection, run, part, step)
        steps = step.inner_steps()
    assert step
    return step.returns or {}


def _plan(connection: Connection, run: str) -> Plan | None:
    row = runs.get(connection, run)
    revision = runs.latest_revision(connection, run)
    if revision is None and (earlier := retries.planned_ancestor(connection, row)):
        revision = earlier[1]
    if revision:
        return Plan.model_validate(blobs.opened(connection, revision.plan))
    return unpack(row.plan) if row.plan else None


def _check_index(connection: Connection, run: str, part: CallPath, step: Step) -> None:
    name = part.step_id
    if step.variables and part.index is None:
        raise _unknown(f"Step {name!r} runs more than once. Say which one you mean, as in {name}[0].")
    if part.index is None:
        return
    if not step.variables:
        raise _unknown(f"Step {name!r} has no items. Leave out [{part.index}].")
    records = calls.rows(connection, run, [part.id, name])
    if step.for_each is not None and part.id not in records and name in records:
        items = blobs.opened(connection, records[name].args)
        if isinstance(items, list) and part.index >= len(items):
            raise _unknown(f"Step {name!r} has no item {part.index}. It has {len(items)}, counted from 0.")


def _receivers(plan: Plan) -> str:
    names = [step.id for step in walk(plan.steps) if step.receive is not None]
    return f" Its receive steps are: {', '.join(names[:10])}." if names else " The plan has no receive step."


def _unknown(message: str) -> NotFound:
    return NotFound(message, code="UNKNOWN_STEP")
