"""Record a set of histories: python -m tests.replay.record [SET]"""

import argparse
import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from google.protobuf.message import Message
from temporalio.client import WorkflowHistory

from sagaplan import Approval, Plan, Run, Toolbox, ToolError, Worker
from sagaplan.runs import launching
from sagaplan.testing.model import ScriptedModel, tool_calls
from tests.replay import histories
from tests.support.fixtures import until
from tests.support.rig import Rig
from tests.support.servers import TemporalServer
from tests.support.world import call, chain

ENDINGS = {
    "completed": ("completed", None),
    "compensated": ("failed", "TOOL_FAILED"),
    "cancelled": ("cancelled", "CANCELLED"),
    "deadline": ("failed", "DEADLINE"),
    "rejected": ("failed", "REJECTED"),
    "expired": ("failed", "APPROVAL_EXPIRED"),
    "resolved": ("failed", "TOOL_FAILED"),
    "continued": ("failed", "TOOL_FAILED"),
    "replanned": ("completed", None),
}

_WRITES = [call("first", "charge"), call("second", "reserve", trouble="flaky")]
_IDLE = {"id": "idle", "wait": "1h"}
_ITEMS = call("items", "charge", cents="${item}") | {"for_each": [1, 2, 3]}
_SCRIPT = [
    {"steps": chain({"id": "study", "task": "Look around", "tools": ["look"]}, call("check", "verify"))},
    tool_calls(("look", {})),
    "There are seven.",
    {"action": "replan", "steps": [call("fix", "charge")]},
    {"action": "respond", "answer": "Charged.", "citations": ["fix"]},
]
_LOCAL = {"identity", "stack_trace", "normal_name"}


def _declare_more(tools: Toolbox) -> None:
    @tools.write(approval=Approval(expires=0.5))
    def lapse() -> None:
        """Wait for an approval that will not come."""

    @tools.read(inline=True)
    def page() -> str:
        """Return more than travels inline."""
        return "x" * 20_000

    @tools.write(approval=False, retry=1)
    def garble() -> int:
        """Leave the outcome unknown, with no traceback to name this machine's paths."""
        return "no number"

    @tools.read
    def measure(text: str) -> int:
        """Count characters."""
        if not text:
            raise ToolError("There is no text.")
        return len(text)

    @tools.on("run_ended")
    def hear(event: Any) -> None:
        pass


async def _start(rig: Rig, name: str, steps: list[dict[str, Any]], **plan: Any) -> Run:
    return await rig.client.start(Plan.model_validate({"steps": steps, **plan}), id=name, actor="dana")


async def _runs(rig: Rig) -> AsyncIterator[Run]:
    """Each is yielded once it needs nothing more from a person."""
    large = [call("page", "page"), call("size", "measure", text="${page}")]
    asked = [{"id": "why", "ask": "Why?"}, call("pay", "pay_out"), {"id": "nap", "wait": 0.1}]
    run = await _start(rig, "completed", [*large, *chain(_ITEMS, *asked)], result="${size}")
    await run.answer((await until(run, "answer_requested")).request, "It is due.", by="dana")
    await run.approve((await until(run, "approval_requested")).request, by="dana", args={"cents": 5})
    yield run

    yield await _start(rig, "compensated", chain(*_WRITES, _ITEMS, call("check", "verify")))

    run = await _start(rig, "cancelled", chain(*_WRITES, call("slow", "charge", hold="write"), _IDLE))
    await rig.until(run, "effect", "slow")
    await run.cancel(by="dana")
    await until(run, "step_skipped", "idle")
    rig.world.release(run.id)
    yield run

    yield await _start(rig, "deadline", chain(*_WRITES, _IDLE), timeout=5)

    run = await _start(rig, "rejected", chain(*_WRITES, call("pay", "pay_out")))
    await run.reject((await until(run, "approval_requested")).request, by="dana", reason="Too much.")
    yield run

    yield await _start(rig, "expired", chain(*_WRITES, call("pay", "lapse")))

    steps = chain(call("first", "charge", trouble="no_undo"), call("odd", "garble"), call("check", "verify"))
    run = await _start(rig, "resolved", steps)
    for step, action in (("odd", "done"), ("first", "retry")):
        await until(run, "attention_needed", step)
        await run.resolve(step, action, by="dana")
    yield run

    with patch.object(launching, "HISTORY_EVENTS", 60):
        run = await _start(rig, "continued", chain(*_WRITES, _ITEMS, call("check", "verify")))
    yield run

    yield await rig.client.start("Charge what is due", id="replanned", actor="dana")


async def _parts(rig: Rig, run: Run) -> AsyncIterator[WorkflowHistory]:
    execution = (await rig.temporal.get_workflow_handle(run.id).describe()).raw_info.first_run_id
    while execution:
        history = await rig.temporal.get_workflow_handle(run.id, run_id=execution).fetch_history()
        yield history
        execution = history.events[
            -1
        ].workflow_execution_continued_as_new_event_attributes.new_execution_run_id


def _anonymise(message: Message) -> None:
    """Take out what names the machine. A replay reads none of it."""
    for field, value in message.ListFields():
        if field.name in _LOCAL or (field.name == "task_queue" and value.normal_name):
            message.ClearField(field.name)
        elif isinstance(value, Message):
            _anonymise(value)


async def _record(folder: Path, address: str) -> dict[str, WorkflowHistory]:
    recorded = {}
    rig = Rig(folder, address)
    _declare_more(rig.tools)
    async with rig, Worker(rig.tools, settings=rig.settings):
        async for run in _runs(rig):
            if (ending := (await rig.closed(run)).ending) != ENDINGS[run.id]:
                raise SystemExit(
                    f"The run {run.id!r} ended {ending}, not {ENDINGS[run.id]}. Nothing was saved."
                )
            for number, history in enumerate([part async for part in _parts(rig, run)], 1):
                for event in history.events:
                    _anonymise(event)
                recorded[run.id if number == 1 else f"{run.id}.{number}"] = history
    return recorded


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.replay.record", description=__doc__)
    parser.add_argument("set", nargs="?", default="current", help="the folder to replace (%(default)s)")
    name = parser.parse_args().set
    if not name.replace(".", "").replace("-", "").isalnum():
        parser.error("A set's name is letters, digits, dots and dashes, such as 0.2.0.")
    with (
        tempfile.TemporaryDirectory() as folder,
        TemporalServer() as server,
        ScriptedModel(*_SCRIPT) as model,
        patch.dict(os.environ, model.env),
    ):
        recorded = asyncio.run(_record(Path(folder), server.address))
    shutil.rmtree(histories.FOLDER / name, ignore_errors=True)
    for run, history in recorded.items():
        histories.save(f"{name}/{run}", history)
    print(f"Recorded {len(recorded)} histories in {histories.FOLDER / name}.")


if __name__ == "__main__":
    main()
