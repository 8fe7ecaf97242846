"""Record a set of histories: python -m tests.replay.record [SET]

The set `current` is replaced each time. Any other set belongs to a release, and is written only once.
"""

import argparse
import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from unittest.mock import patch

from google.protobuf.message import Message
from temporalio.client import WorkflowHistory

from sagaplan import Run, Worker
from sagaplan.testing import ScriptedModel
from tests.replay import histories, scenarios, tools
from tests.support.rig import PATIENCE_SECONDS, Rig
from tests.support.servers import TemporalServer

_LOCAL = {"identity", "stack_trace", "normal_name"}


async def _settle(rig: Rig, run: Run) -> None:
    """Wait until the run's history has stopped growing."""
    if scenarios.OUTCOMES[run.id][0] in ("completed", "failed", "cancelled"):
        await rig.closed(run)
        return
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            raw = (await rig.temporal.get_workflow_handle(run.id).describe()).raw_description
            if not (raw.pending_activities or raw.HasField("pending_workflow_task")):
                return
            await asyncio.sleep(0.05)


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


async def _record(folder: Path, address: str, model: ScriptedModel) -> dict[str, WorkflowHistory]:
    recorded = {}
    rig = Rig(folder, address)
    tools.declare(rig.tools, rig.world)
    async with rig, Worker(rig.tools, queues=[rig.queue], settings=rig.settings):
        async for run in scenarios.runs(rig, model):
            await _settle(rig, run)
            if (outcome := (await rig.story(run)).ending) != scenarios.OUTCOMES[run.id]:
                raise SystemExit(
                    f"The run {run.id!r} is {outcome}, not {scenarios.OUTCOMES[run.id]}. Nothing was saved."
                )
            for number, history in enumerate([part async for part in _parts(rig, run)], 1):
                for event in history.events:
                    _anonymise(event)
                recorded[run.id if number == 1 else f"{run.id}.{number}"] = history
    return recorded


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.replay.record", description=__doc__)
    parser.add_argument("set", nargs="?", default=histories.CURRENT, help="the set's name (%(default)s)")
    name = parser.parse_args(arguments).set
    if not name.replace(".", "").replace("-", "").isalnum():
        parser.error("A set's name is letters, digits, dots and dashes, such as 0.2.0.")
    if name != histories.CURRENT and (histories.FOLDER / name).exists():
        parser.error(f"The set {name} belongs to a release, and is never recorded again. Give another name.")
    with (
        tempfile.TemporaryDirectory() as folder,
        TemporalServer() as server,
        ScriptedModel() as model,
        patch.dict(os.environ, model.env),
    ):
        recorded = asyncio.run(_record(Path(folder), server.address, model))
    shutil.rmtree(histories.FOLDER / name, ignore_errors=True)
    for run, history in recorded.items():
        histories.save(f"{name}/{run}", history)
    print(f"Recorded {len(recorded)} histories in {histories.FOLDER / name}.")


if __name__ == "__main__":
    main()
