"""A run with blocks, as the chat, the metrics, the Temporal UI and `sagaplan doctor` tell of it."""

from collections import Counter

from temporalio.api.sdk.v1 import WorkflowMetadata

from sagaplan import Toolbox
from sagaplan.api import chat_render
from sagaplan.cli.affected_runs import affected_runs
from sagaplan.store.metrics import measurements
from tests.support.fixtures import step, until


async def test_the_chat_names_failed_items_and_only_tools_count_as_calls(start, client, ledger):
    inner = [
        step("room", "book", {"what": "${item}"}),
        step("check", "refuse", when='${item} == "b"', after="room"),
    ]
    instead = {"steps": [step("other", "echo")]}
    people = {"id": "people", "for_each": ["a", "b"], "on_item_failure": "skip", "steps": inner}
    run = await start([people, step("first", "refuse", fallback=instead)])

    reply = chat_render.reply(await run.result(), "address")
    progress = "".join([chat_render.progress(event) async for event in run.events()])
    measures = await client._session.store.read(lambda db: list(measurements.of_runs(db, [run.id])))

    assert "left out:\n\n- `people[1]`: Out of stock." in reply
    assert "`first.other`: done" in progress and "people[" not in progress
    calls = Counter(one.subject for _, one in measures if one.kind in ("call", "compensation"))
    assert calls == {"book": 3, "refuse": 2, "echo": 1}


async def test_the_temporal_ui_and_the_doctor_see_inside_a_block(start, client, tools, ledger):
    inner = [step("look", "echo"), {"id": "paid", "receive": "The *bank* has paid", "after": "look"}]
    later = {"id": "later", "approval": True, "steps": [step("post", "mail", {"to": "ana"})]}
    run = await start([{"id": "order", "steps": inner}, later])
    await until(run, "callback_awaited")
    await run.wait()

    metadata = await (await client._session.handle(run.id)).query(
        "__temporal_workflow_metadata", result_type=WorkflowMetadata
    )
    faults = await client._session.store.read(affected_runs, Toolbox(tools.name))

    assert "**order.paid** waits for a value: The \\*bank\\* has paid" in metadata.current_details
    assert "a block of these steps: post (mail)." in metadata.current_details
    assert faults == {run.id: ["'mail' is gone"]}


async def test_kept_writes_stand_and_a_retry_shows_the_steps_that_it_took_over(start, ledger):
    inner = [
        step("room", "book", {"what": "${item}"}),
        step("check", "refuse", when='${item} == "b"', after="room"),
    ]
    run = await start(
        [{"id": "batch", "for_each": ["a", "b"], "max_parallel": 1, "keep": True, "steps": inner}]
    )

    for view in (await run.result(), await (await run.retry()).result()):
        assert view.standing == ["batch[0].room"]
        rooms = [(one.id, one.status) for one in view.steps if one.id.endswith(("]", "room"))]
        assert rooms == [
            *(("batch[0]", "done"), ("batch[0].room", "done")),
            *(("batch[1]", "failed"), ("batch[1].room", "compensated")),
        ]
