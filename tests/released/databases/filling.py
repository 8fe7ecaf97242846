"""Filling the store that the environment names with ended runs, tokens, counters and a knowledge index.

No tool here raises anything but `ToolError`, because a traceback would put this machine's paths in the dump.
"""

import asyncio
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from temporalio.client import Client as Temporal

from sagaplan import Client, Plan, Run, Worker
from sagaplan.settings import Settings
from sagaplan.testing import ScriptedModel, tool_calls
from tests.released.commands import command, served
from tests.released.old.shop import toolbox
from tests.support.rig import eventually
from tests.support.workers import WorkerProcess
from tests.support.world import World, call, chain

QUEUE = "shop"

_TOKENS = {"ops": "admin", "dana": "clerk", "cy": "finance", "prometheus": "metrics", "gone": "admin"}
_DOCUMENTS = {
    "pump.md": "---\nsite: north\n---\n# Pump\n## Overheating\nIf EQ-0001 is overheating, close its valve.\n"
    "## Noise\nA loud pump needs a new bearing.\n",
    "bearing.txt": "轴承过热时，先停机，再检查润滑油。\n",
    "cases.jsonl": "\n".join(
        json.dumps({"id": f"C-{number}", "story": "The cellar flooded overnight.", "fraud": number == 2})
        for number in (1, 2)
    ),
}

_FIRST = call("first", "charge")
_CHECK = call("check", "verify")
_POSTS = call("posts", "post", number="${item}") | {"for_each": [1, 2, 3, 4]}
_BILL = call("bill", "invoice", lines=[{"sku": " a-1", "count": 2}])
_LIMIT = call("limit", "set_limit", cents=900)
_FILE = [call("pages", "pages"), call("file", "report", text="${pages[0]}")]


class _Starter:
    """Starts runs, and notes how, so that a test can start each again."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.starts: dict[str, Any] = {}

    async def goal(self, name: str, goal: str, **options: Any) -> Run:
        self.starts[name] = {"goal": goal, "options": {"actor": "dana", **options}}
        return await start(self.client, name, self.starts[name])

    async def plan(self, name: str, steps: list[Any], plan: Any = None, **options: Any) -> Run:
        self.starts[name] = {
            "plan": {"steps": steps, **(plan or {})},
            "options": {"actor": "dana", **options},
        }
        return await start(self.client, name, self.starts[name])


async def start(client: Client, name: str, noted: dict[str, Any]) -> Run:
    what = noted["goal"] if "goal" in noted else Plan.model_validate(noted["plan"])
    return await client.start(what, id=name, **noted["options"])


def fill(folder: Path, model: ScriptedModel) -> dict[str, Any]:
    """Return the runs' ids, how each was started, the tokens' secrets and what the outside world saw."""
    secrets = {
        name: command(folder, "token", "add", name, "--role", role)["token"] for name, role in _TOKENS.items()
    }
    command(folder, "token", "revoke", "gone")
    for name, text in _DOCUMENTS.items():
        (folder / name).write_text(text, encoding="utf-8")
    command(folder, "knowledge", "add", *_DOCUMENTS, "--meta", "team=plant")
    return {"secrets": secrets} | asyncio.run(_make_runs(folder, model, secrets["prometheus"]))


async def _make_runs(folder: Path, model: ScriptedModel, metrics_secret: str) -> dict[str, Any]:
    world = World(folder)
    tools = toolbox(QUEUE, world)
    async with await Client.connect(tools) as client:
        starter = _Starter(client)
        async with Worker(tools):
            await _ends(await starter.plan("pruned", [_FIRST]), "completed")
            await asyncio.to_thread(command, folder, "prune", "--older-than", "0s")
            await _plain_runs(starter)
            await _decided_runs(starter)
            await _planned_runs(starter, model)
            # The later runs are left for the reader to add to the counters.
            with served(folder) as http:
                http.get("/metrics", headers={"Authorization": f"Bearer {metrics_secret}"}).raise_for_status()
            await _runs_to_retry(starter, world)
        await _terminated_run(starter, world)
        names = ["pruned", *(run.id for run in reversed(await client.runs()))]
    acts = [{**asdict(act), "pid": 0} for act in world.acts() if act.what in ("effect", "undo")]
    return {"names": names, "starts": starter.starts, "acts": acts}


async def _ends(run: Run, status: str) -> Run:
    view = await run.result()
    assert view.status == status, view
    return run


async def _plain_runs(starter: _Starter) -> None:
    steps = [
        call("pay", "charge", cents="${inputs.cents}") | {"description": "Charge the card."},
        call("hold", "reserve", trouble="flaky"),
        call("ready", "look") | {"until": "${ready} == 7"},
        call("skipped", "ship") | {"when": "${ready} > 7"},
        _CHECK | {"fallback": {"value": 3}},
        {"id": "nap", "wait": 0.1},
        *chain(_BILL, _LIMIT, call("parcel", "pack")),
    ]
    plan = {
        "goal": "Renew 上海 Acme",
        "inputs": {"cents": {"type": "integer"}},
        "result": {"bill": "${bill}"},
    }
    run = await starter.plan("completed", steps, plan, inputs={"cents": 900}, roles=["clerk"])
    await _ends(run, "completed")

    steps = [*_FILE, call("sizes", "report", text="${item}") | {"for_each": "${pages}"}]
    await _ends(await starter.plan("large", steps, {"result": "${pages}"}), "completed")

    await _ends(await starter.plan("compensated", chain(_FIRST, _BILL, _LIMIT, _CHECK)), "failed")


async def _decided_runs(starter: _Starter) -> None:
    steps = chain(
        {"id": "cents", "ask": "How much?", "returns": {"type": "integer"}},
        call("move", "transfer", cents="${cents}"),
        call("pay", "pay_out", cents="${item}") | {"for_each": [1, 2]},
    )
    run = await starter.plan("approved", steps, review=True, actor="eve")
    await run.wait()
    await run.approve("plan", by="eve")
    await run.wait()
    await run.answer("cents", 900, by="eve")
    await run.wait()
    await run.approve(
        "move", by="ana", roles=["finance"], args={"cents": 500}, reason="The rest is disputed."
    )
    await run.approve("move", by="bo", roles=["finance"])
    await run.wait()
    await run.approve("pay[0]", by="eve", args={"cents": 10})
    await run.approve("pay[1]", by="eve")
    await _ends(run, "completed")

    run = await starter.plan("rejected", chain(_FIRST, call("pay", "pay_out")))
    await run.wait()
    await run.reject("pay", by="dana", reason="Too much.")
    await _ends(run, "failed")

    run = await starter.plan("cancelled", chain(_FIRST, call("pay", "pay_out")))
    await run.wait()
    await run.cancel(by="dana", reason="The order was withdrawn.")
    await _ends(run, "cancelled")

    run = await starter.plan("abandoned", chain(call("first", "charge", trouble="no_undo"), _CHECK))
    await run.wait()
    await run.resolve("first", "abandon", by="dana")
    await _ends(run, "failed")


async def _planned_runs(starter: _Starter, model: ScriptedModel) -> None:
    model.add(
        {"steps": chain({"id": "study", "task": "Look around", "tools": ["look"]}, _CHECK)},
        tool_calls(("look", {})),
        "There are seven.",
        {"action": "replan", "steps": [call("fix", "charge")], "reasoning": "Charge without the check."},
        {"action": "respond", "answer": "Charged.", "citations": ["fix"]},
    )
    run = await starter.goal(
        "replanned", "Charge what is due", budget={"model_calls": 9}, follows="completed"
    )
    await _ends(run, "completed")


async def _runs_to_retry(starter: _Starter, world: World) -> None:
    await _ends(await starter.plan("standing", chain(call("sent", "ship"), _FIRST, _CHECK)), "failed")

    steps = [*_FILE, *chain(_BILL, _LIMIT, _POSTS, call("size", "weigh", file="${file}"))]
    steps.append(call("pay", "pay_out", cents="${size}"))
    run = await _ends(await starter.plan("half-done", steps, on_failure="continue"), "failed")
    await _ends(await run.retry(id="half-done-again"), "failed")

    run = await _ends(await starter.plan("retried", chain(call("sent", "ship"), _FIRST, _CHECK)), "failed")
    world.release("retry")
    await _ends(await run.retry(id="retry"), "completed")


async def _terminated_run(starter: _Starter, world: World) -> None:
    """Its worker is killed in the middle of a write, and its workflow is terminated."""
    settings = Settings.load()
    worker = WorkerProcess(QUEUE, world, settings)
    try:
        await worker.start()
        steps = chain(_FIRST, call("slow", "charge", hold="write"), call("sent", "ship"))
        run = await starter.plan("terminated", steps)
        await eventually(lambda: len(world.acts(run.id, "effect")) == 2)
    finally:
        worker.kill()
    temporal = await Temporal.connect(settings.temporal_address)
    await temporal.get_workflow_handle(run.id).terminate()
    await _ends(run, "failed")
