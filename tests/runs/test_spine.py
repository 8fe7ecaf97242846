"""A plan runs on Temporal as the graph that it is."""

import asyncio

import pytest
from pydantic import BaseModel

import sagaplan
from sagaplan import Client, Context, Plan, Retry, SagaplanError, Worker
from sagaplan.settings import Settings
from tests.support.fixtures import history, step, until


class Order(BaseModel):
    id: int
    items: list[str]


async def test_values_reach_each_call_and_the_record_is_whole(settings, database_url, tools):
    @tools.read
    def find(order_id: int) -> Order:
        return Order(id=order_id, items=["tea", "杯子"])

    @tools.read
    async def label(order: Order, note: str, number: str) -> str:
        return f"{order.items[1]} {note} {number!r}"

    plan = Plan(
        inputs={"n": {"type": "integer", "default": 1}},
        steps=[
            step("b", "label", {"order": "${a}", "note": "of ${a.items} $${x}", "number": "${a.id}"}),
            step("a", "find", {"order_id": "${inputs.n}"}),
            {"id": "nap", "wait": 0.01, "after": "b"},
        ],
        result="${b}",
    )
    there = Settings.load(database_url=database_url)
    async with await Client.connect(tools.name, settings=there) as client, Worker(tools, settings=there):
        run = await client.start(plan, inputs={"n": 7})
        events = [event async for event in run.events()]
        outcome = await run.result()

    assert (outcome.status, outcome.result) == ("completed", """杯子 of ["tea", "杯子"] ${x} '7'""")
    assert [(one.id, one.status, one.attempts) for one in outcome.steps] == [
        ("b", "done", 1),
        ("a", "done", 1),
        ("nap", "done", 0),
    ]
    assert [event.number for event in events] == list(range(1, outcome.last_event + 1))
    assert (events[0].type, events[-1].type) == ("run_started", "run_ended")


async def test_each_call_is_an_activity_named_after_its_tool_with_its_policy(start, client, tools, ledger):
    @tools.read(timeout=5, retry=Retry(attempts=4, delay=2))
    def look() -> None: ...

    run = await start(
        [
            step("a", "book", {"what": "a"}),
            step("b", "look", after="a", retry=2),
            step("c", "refuse", after="b"),
        ]
    )
    await run.result()

    (events,) = await history(client, run)
    scheduled = {
        (one := event.activity_task_scheduled_event_attributes).activity_type.name: one for event in events
    }
    named = [name for name in scheduled if name and not name.startswith("sagaplan.")]
    assert named == ["book", "look", "refuse", "undo book"]
    policy = scheduled["look"].retry_policy
    assert (policy.maximum_attempts, policy.initial_interval.seconds) == (2, 2)
    assert scheduled["look"].start_to_close_timeout.seconds == 35


async def test_a_slow_step_and_a_pending_approval_hold_up_no_unrelated_branch(start, tools, ledger):
    release = asyncio.Event()

    @tools.read
    async def slow() -> None:
        await release.wait()

    run = await start(
        [
            step("slow", "slow"),
            step("gated", "book", {"what": "room"}, approval=True),
            step("a", "echo", {"value": 1}),
            step("left", "echo", {"value": "left"}, when="${a} > 5"),
            step("right", "echo", {"value": "right"}, when="${a} <= 5"),
            step("pick", "echo", {"value": "${left ?? right}"}),
            step("join", "mail", {"to": "${pick}"}, after=["slow", "gated"]),
        ]
    )
    await until(run, "step_done", "pick")
    await until(run, "approval_requested", "gated")
    view = await run.status()
    assert (view.status, view.step("slow").status, view.step("gated").status) == (
        "running",
        "running",
        "waiting",
    )
    release.set()
    await run.approve("gated")
    assert (await run.result()).standing == ["gated", "join"]
    assert ledger == ["book room", "mail right"]


async def test_a_plan_that_fails_the_check_runs_no_tool(start, client, tools, ledger):
    steps = [step("a", "book", {"what": "a"}), step("b", "bok", after="a")]
    with pytest.raises(SagaplanError, match="Did you mean 'book'"):
        await start(steps)
    assert await client.runs() == []

    async with await Client.connect(tools.name) as blind:
        outcome = await (await blind.start(Plan(steps=steps))).result()
    assert (outcome.status, outcome.error.code, ledger) == ("failed", "INVALID_PLAN", [])
    assert outcome.error.details["problems"][0]["code"] == "UNKNOWN_TOOL"


async def test_a_used_id_gives_the_same_run_or_an_error(start, ledger):
    steps = [step("a", "book", {"what": "a"})]
    await start([])
    for run in await asyncio.gather(*(start(steps, id="once") for _ in range(3))):
        await run.result()
    assert (await (await start(steps, id="once")).result()).status == "completed"
    with pytest.raises(SagaplanError, match="another goal, plan, input or option"):
        await start([step("a", "book", {"what": "b"})], id="once")
    assert ledger == ["book a"]


async def test_an_id_that_another_store_has_used_in_temporal_is_refused(start, tools, tmp_path):
    run = await start([])
    async with await Client.connect(tools, settings=Settings.load(home=tmp_path / "other")) as other:
        with pytest.raises(SagaplanError, match="this store does not know"):
            await other.start(Plan(steps=[]), id=run.id)
        assert await other.runs() == []


@pytest.mark.parametrize(
    ("goal", "options", "complaint"),
    [
        (" ", {}, "Give a Plan, or a goal"),
        ("x", {"id": "a b"}, "cannot be a run's id"),
        ("x", {"input": {}}, "Did you mean 'inputs'"),
        ("x", {"inputs": {"a": object()}}, "is not JSON"),
        ("x", {"budget": {"token": 1}}, "budget.token"),
        ("x", {"actor": "a\x00"}, "one line"),
        ("x", {"follows": "nobody"}, "No run has the id"),
    ],
)
async def test_a_bad_start_is_refused_and_leaves_no_run(client, goal, options, complaint):
    with pytest.raises(SagaplanError, match=complaint):
        await client.start(goal, **options)
    assert await client.runs() == []


async def test_the_status_says_when_no_worker_is_polling(client, tools, ledger):
    run = await client.start(Plan(steps=[step("a", "book", {"what": "a"}, approval=True)]))
    view = await run.status()
    assert view.status == "queued" and "No worker is polling" in view.notes[0]
    async with Worker(tools):
        assert (await run.wait()).notes == []
    assert "No worker is polling" in (await run.status()).notes[0]


async def test_a_tool_runs_on_its_own_queue_and_the_run_says_that_it_waits_for_it(client, tools):
    @tools.read(queue=f"{tools.name}-gpu")
    def render() -> str:
        return "picture"

    async with Worker(tools, queues=[tools.name]):
        run = await client.start(Plan(steps=[step("a", "render")], result="${a}"))
        await until(run, "step_started")
        assert f"{tools.name}-gpu" in (await run.status()).notes[0]
        async with Worker(tools, queues=[f"{tools.name}-gpu"]):
            assert (await run.result()).result == "picture"


async def test_inline_reads_retry_fail_and_feed_writes(start, client, tools, ledger):
    @tools.read(inline=True, retry=Retry(attempts=2, delay=0.01))
    async def shaky(ctx: Context, works_at: int) -> str:
        if ctx.attempt < works_at:
            raise OSError("no")
        return "fine"

    run = await start(
        [
            step("a", "shaky", {"works_at": 2}),
            step("b", "book", {"what": "${a}"}),
            step("c", "shaky", {"works_at": 3}, after="b"),
        ]
    )
    outcome = await run.result()
    assert (outcome.error.message, outcome.error.attempts, ledger) == (
        "OSError: no",
        2,
        ["book fine", "unbook fine"],
    )
    assert any(
        event.HasField("marker_recorded_event_attributes") for event in (await history(client, run))[0]
    )


async def test_listeners_hear_every_event_and_never_affect_the_run(start, tools, ledger):
    heard, ended = [], asyncio.Event()

    @tools.on("step_done")
    def broken(event):
        raise RuntimeError("no")

    @tools.on("step_done", "run_ended")
    async def listen(event):
        heard.append((event.type, event.step))
        if event.type == "run_ended":
            ended.set()

    run = await start([step("a", "echo"), step("b", "echo", after="a")])
    assert (await run.result()).status == "completed"
    await ended.wait()
    assert heard == [("step_done", "a"), ("step_done", "b"), ("run_ended", None)]


def test_the_one_liner_asks_its_callback(settings, tools, ledger):
    plan = Plan(
        steps=[step("a", "book", {"what": "a"}), step("b", "mail", {"to": "b"}, after="a", approval=True)]
    )
    asked = []
    outcome = sagaplan.run(plan, tools, approve=lambda request: asked.append(request.args))
    assert (asked, outcome.error.code, ledger) == ([{"to": "b"}], "REJECTED", ["book a", "unbook a"])


async def says_no(request):
    return False


@pytest.mark.parametrize("approve", [says_no, lambda request: "no"])
def test_the_one_liner_approves_only_on_true(settings, tools, ledger, approve):
    plan = Plan(steps=[step("a", "mail", {"to": "b"}, approval=True)])
    assert (sagaplan.run(plan, tools, approve=approve).error.code, ledger) == ("REJECTED", [])


async def test_a_listener_hears_the_start_while_the_first_step_runs(start, tools):
    heard = asyncio.Event()
    tools.read(name="hold")(heard.wait)

    @tools.on("run_started")
    async def listen(event):
        heard.set()

    assert (await (await start([step("a", "hold")])).result()).status == "completed"
