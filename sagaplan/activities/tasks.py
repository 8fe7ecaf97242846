"""One model call of a `task` step. The transcript stays in the store, so history grows only by the turn."""

import asyncio
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import Connection

from sagaplan.activities import model_waits
from sagaplan.activities.callbacks import address
from sagaplan.activities.model_budget import RunMeter
from sagaplan.activities.services import Services, retry_store
from sagaplan.activities.tool_compat import ToolChanged
from sagaplan.engine.commands import Evaluate, Outcome, RunModelTurn, TaskCall, Turn
from sagaplan.engine.evaluation import with_variables
from sagaplan.engine.ids import CallPath
from sagaplan.engine.records import CallRecord
from sagaplan.engine.values import Failure, Value
from sagaplan.errors import SagaplanError
from sagaplan.llm.exchange import ModelError
from sagaplan.messages import RunRef
from sagaplan.plan.checked import CheckedPlan, TaskStep
from sagaplan.plan.durations import format_duration
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.jsondata import digest
from sagaplan.plan.model import Plan
from sagaplan.planner.tasks import Task, TaskTurn, Transcript
from sagaplan.store import blobs, callbacks, calls, model_calls, runs
from sagaplan.store.core import Store
from sagaplan.tools.tool import Tool
from sagaplan.tools.toolbox import Toolbox

_INLINE_ARGUMENTS = 1024
"""Lower than for other values, because a task may make many calls, and each one's arguments travel twice."""


@dataclass(frozen=True)
class _History:
    transcript: Transcript
    basis: str
    """A digest of what the turn answers. After a Temporal reset, a kept turn may answer something else."""
    finished: TaskTurn | None


async def run_model_turn(services: Services, run: RunRef, command: RunModelTurn) -> Outcome:
    """Returns a `Turn`. Any SagaplanError but StoreUnavailable fails the step."""
    store, waited = services.store, model_waits.seconds_waited()
    history = await store.read(_history, store, run.id, command)
    if (thought := history.finished) is None:
        task, timeout = await store.read(_task, run.id, command, services)
        meter = RunMeter(store, run.id, command.call)
        options = (await store.read(runs.get, run.id)).options
        try:
            async with asyncio.timeout(timeout):
                thought = await services.planner.run_task_turn(
                    task, history.transcript, meter, turn=command.turn, last=command.last, options=options
                )
        except TimeoutError:
            raise SagaplanError(
                f"The task had no result in {format_duration(timeout or 0)}.", code="STEP_BUDGET"
            ) from None
        except ModelError as error:
            if not model_waits.may_pass(services, error):
                raise
            model_waits.wait_within_limit(services, error)
            failure = Failure.from_error(model_waits.given_up(services, error))
            return Turn(status="failed", error=failure, pause=await model_waits.has_writes(services, run))
    turn = await retry_store(
        lambda: store.write(_keep, run.id, command.call, history.basis, thought), math.inf
    )
    return turn.model_copy(update={"waited": waited})


def _history(connection: Connection, store: Store, run: str, command: RunModelTurn) -> _History:
    kept = model_calls.turns_of(connection, run, command.call, command.first, command.turn)
    own = kept.pop(command.turn, None)
    earlier = [TaskTurn.model_validate(data["thought"]) for data in kept.values()]
    places = {
        CallPath.parse(command.call).for_task_call(thought.turn, number).id: (thought.turn, number)
        for thought in earlier
        for number in range(1, len(thought.calls) + 1)
    }
    rows = calls.rows(connection, run, list(places))
    results = {places[name]: _result_for_model(row) for name, row in rows.items()}
    latest = [value.model_dump() for place, value in sorted(results.items()) if place[0] == command.turn - 1]
    basis = digest([command.model_dump(mode="json"), kept.get(command.turn - 1), latest])
    finished = TaskTurn.model_validate(own["thought"]) if own and own["basis"] == basis else None
    return _History(Transcript(earlier, results, partial(_fetch, store)), basis, finished)


def _result_for_model(row: CallRecord) -> Value:
    if row.status == "done":
        return row.result or Value()
    return Value(data={"error": f"{row.error.code}: {row.error.message}" if row.error else "It did not end."})


def _fetch(store: Store, value: Value) -> Any:
    return store.now(lambda connection: blobs.opened(connection, value), write=False)


def _task(
    connection: Connection, run: str, command: RunModelTurn, services: Services
) -> tuple[Task, float | None]:
    revision, path = runs.latest_revision(connection, run), CallPath.parse(command.call)
    assert revision
    plan = CheckedPlan(Plan.model_validate(blobs.opened(connection, revision.plan)))
    step, open_value = plan.step_at(path.names), partial(blobs.opened, connection)
    assert isinstance(step, TaskStep)
    wanted = command.bindings or _bindings_at_the_root(connection, run, step, path)
    rows = calls.rows(connection, run, [call for name, call in wanted.reads.items() if step.reads(name)])
    results = {name: open_value(rows[call].result) for name, call in wanted.reads.items() if call in rows}
    failures = {name: calls.failures(connection, run, one) for name, one in wanted.failures.items()}
    urls = {
        name: address(services.settings, callbacks.token_of(connection, run, call))
        for name, call in wanted.callbacks.items()
    }
    environment = Environment(open_value(revision.inputs), results, failures=failures, callback_urls=urls)
    environment = with_variables(wanted, plan, environment, open_value)
    returns = blobs.opened(connection, command.brief)["returns"]
    live = {name: _live(services.tools, name) for name in command.tools}
    return Task(step.task, environment, returns, live), step.timeout


def _bindings_at_the_root(connection: Connection, run: str, step: TaskStep, path: CallPath) -> Evaluate:
    """What the references stand for in a run of release 0.1.0, whose commands do not say."""
    rows = calls.rows(connection, run, [step.id, *step.needs])
    have = [name for name in step.needs if name in rows and rows[name].status == "done"]
    items = rows[step.id].args if path.item is not None else None
    return Evaluate(call=path.id, step=step.id, part="call", have=have, items=items, index=path.item)


def _live(tools: Toolbox, name: str) -> Tool[..., Any]:
    if (tool := tools.get(name)) is None:
        raise ToolChanged(name, "has left this worker's toolbox")
    return tool


def _keep(connection: Connection, run: str, call: str, basis: str, thought: TaskTurn) -> Turn:
    data = {"basis": basis, "thought": thought.model_dump(mode="json", exclude_defaults=True)}
    model_calls.keep_turn(connection, run, call, thought.turn, data)
    if thought.failure:
        return Turn(status="failed", error=thought.failure)
    if thought.answered:
        return Turn(value=blobs.keep(connection, run, thought.result))
    return Turn(
        calls=[
            TaskCall(tool=tool, args=blobs.keep(connection, run, args, _INLINE_ARGUMENTS))
            for tool, args in thought.calls
        ]
    )
