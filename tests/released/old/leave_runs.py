"""Start runs under the released package, and leave each of them waiting.

It takes a queue's name and the outside world's folder, and finds Temporal and the store in the environment.
Into the folder's `left.json` it writes where sagaplan was loaded from, and how it last saw each run.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

from sagaplan.runs import launching
from temporalio.client import Client as Temporal
from temporalio.client import WorkflowHandle

import sagaplan
from sagaplan import Client, Plan, Run, Worker
from sagaplan.testing import ScriptedModel
from tests.released.old.shop import packing_queue, toolbox
from tests.support.world import World, call, chain

_FIRST = call("first", "charge")
_LAST = call("last", "charge")
_PAY = call("pay", "pay_out")
_CHECK = call("check", "verify")


def _order(when: str) -> list[dict[str, Any]]:
    """Call the typed tool, the tool with `prepare` and the tool with a queue of its own."""
    return [
        call(f"{when}_bill", "invoice", lines=[{"sku": " a-1"}], currency="USD"),
        call(f"{when}_limit", "set_limit", cents=900),
        call(f"{when}_parcel", "pack"),
    ]


class _Release:
    def __init__(self, client: Client, temporal: Temporal, queue: str, world: World) -> None:
        self.client, self.temporal, self.queue, self.world = client, temporal, queue, world
        self.runs: dict[str, Run] = {}

    def id_of(self, name: str) -> str:
        return f"{self.queue}-{name}"

    async def start(self, name: str, what: str | list[dict[str, Any]], **options: Any) -> Run:
        goal = what if isinstance(what, str) else Plan(steps=what)
        self.runs[name] = await self.client.start(goal, id=self.id_of(name), actor="dana", **options)
        return self.runs[name]

    async def leave(self, name: str, what: str | list[dict[str, Any]], **options: Any) -> Run:
        """Start a run, and return once it needs a person."""
        run = await self.start(name, what, **options)
        await run.wait()
        return run

    async def until_started(self, run: Run, step: str) -> None:
        async for event in run.events():
            if (event.type, event.step) == ("step_started", step):
                return

    def workflow(self, run: Run) -> WorkflowHandle[Any, Any]:
        return self.temporal.get_workflow_handle(run.id)


async def _waiting_for_people(release: _Release) -> None:
    for name in ("approved", "rejected"):
        await release.leave(name, chain(*_order("early"), _PAY, *_order("late")))
    await release.leave("gated", [step | {"approval": True} for step in _order("gated")])
    await release.leave("decided", chain(_FIRST, _PAY))
    await release.leave("reviewed", [_FIRST], review=True)

    question = {"id": "cents", "ask": "How much?", "returns": {"type": "integer"}}
    await release.leave("asked", chain(_FIRST, question, call("last", "charge", cents="${cents}")))

    run = await release.leave("quorum", chain(_FIRST, call("move", "transfer", cents=900)))
    await run.approve("move", by="ana", roles=["finance"], args={"cents": 500})
    await run.wait()

    run = await release.start("sleeping", chain(_FIRST, {"id": "nap", "wait": "1h"}, _LAST))
    await release.until_started(run, "nap")


async def _needing_attention(release: _Release) -> None:
    await release.leave("paused", chain(_FIRST, _CHECK, _LAST), on_failure="pause")
    await release.leave("stuck", chain(_FIRST, call("second", "charge", trouble="no_undo"), _CHECK))
    for name in ("unknown-done", "unknown-abandoned"):
        await release.leave(name, chain(_FIRST, call("sent", "ship", trouble="crash"), _LAST))


async def _continued(release: _Release) -> None:
    payments = call("pay", "pay_out", cents="${item}") | {"for_each": [1, 2, 3, 4]}
    for name in ("continued-approved", "continued-cancelled"):
        with patch.object(launching, "HISTORY_EVENTS", 60):
            run = await release.start(name, chain(*_order("early"), payments, _LAST))
        await run.wait()
        for item in ("pay[0]", "pay[1]"):
            await run.approve(item, by="dana")
        await run.wait()
        # A repeated approval changes nothing but the history's length, so the state is saved as it is now.
        execution = (await release.workflow(run).describe()).run_id
        while (await release.workflow(run).describe()).run_id == execution:
            await run.approve("pay[0]", by="dana")
            await run.wait()


async def _retried(release: _Release) -> None:
    posts = call("posts", "post", number="${item}") | {"for_each": [1, 2, 3]}
    for name in ("retry-approved", "retry-cancelled"):
        steps = chain(*_order("early"), posts, _PAY)
        failed = await release.leave(f"before-{name}", steps, on_failure="continue")
        release.world.release(release.id_of(name))
        release.runs[name] = await failed.retry(id=release.id_of(name))
        await release.runs[name].wait()


async def _revised(release: _Release, model: ScriptedModel) -> None:
    for name in ("revised-approved", "revised-rejected"):
        model.add(
            {"steps": chain(_FIRST, _CHECK)},
            {"action": "replan", "steps": chain(call("second", "reserve"), _PAY)},
        )
        await release.leave(name, "Pay what is due")


async def _leave_runs(queue: str, world: World, model: ScriptedModel) -> dict[str, Any]:
    tools = toolbox(queue, world)
    temporal = await Temporal.connect(os.environ["TEMPORAL_ADDRESS"])
    async with await Client.connect(tools) as client:
        release = _Release(client, temporal, queue, world)
        async with Worker(tools, queues=[queue]):
            async with Worker(tools, queues=[packing_queue(queue)]):
                # These go first and alone, because their patch would apply to any run started meanwhile.
                await _continued(release)
                groups = (_waiting_for_people, _needing_attention, _retried)
                await asyncio.gather(*(group(release) for group in groups), _revised(release, model))
            # Nobody serves the packing queue now, so today's worker gets an activity that the release made.
            run = await release.start("scheduled", chain(_FIRST, call("parcel", "pack"), _LAST))
            await release.until_started(run, "parcel")
        # Temporal keeps this start and this signal until there is a worker again.
        await release.start("queued", [_FIRST])
        (request,) = (await release.runs["decided"].status()).approvals
        decision = {"request": request.request, "verdict": "approve", "by": "dana"}
        await release.workflow(release.runs["decided"]).signal("decide", decision)
        return {name: (await run.status()).model_dump(mode="json") for name, run in release.runs.items()}


def main(queue: str, folder: str) -> None:
    with ScriptedModel() as model, patch.dict(os.environ, model.env):
        runs = asyncio.run(_leave_runs(queue, World(Path(folder)), model))
    modules = [module.__file__ for name, module in sys.modules.items() if name.startswith("sagaplan.")]
    left = {"package": sagaplan.__file__, "modules": modules, "pid": os.getpid(), "runs": runs}
    Path(folder, "left.json").write_text(json.dumps(left))


if __name__ == "__main__":
    main(*sys.argv[1:])
