"""`retry` continues a run: what still stands is kept, and the rest runs again under new keys."""

import pytest

from sagaplan import Context, Plan, SagaplanError, Toolbox, ToolError, Worker
from sagaplan.testing import ScriptedModel
from tests.support.fixtures import step


@pytest.fixture
def down(tools, ledger):
    """Names that the tool `try_it` fails on, until they are taken out."""
    names = set()

    @tools.read
    def try_it(name: str) -> str:
        ledger.append(f"try {name}")
        if name in names:
            raise ToolError("down")
        return name

    return names


async def test_standing_writes_and_sound_results_are_kept_and_undone_ones_run_again(start, ledger, down):
    down.add("last")
    run = await start(
        [
            step("look", "try_it", {"name": "first"}),
            step("a", "book", {"what": "${look}"}, approval=True),
            step("seen", "try_it", {"name": "${a} again"}),
            step("b", "mail", {"to": "${seen}"}),
            step("c", "try_it", {"name": "last"}, after="b"),
        ],
        plan={"result": "${b}"},
    )
    first = (await run.wait()).approvals[0].request
    await run.approve("a")
    await run.result()
    down.clear()
    ledger.clear()

    again = await run.retry()
    assert (await again.wait()).approvals[0].request != first
    await again.approve("a")
    outcome = await again.result()
    assert sorted(ledger) == ["book first", "try first again", "try last"]
    assert (outcome.result, outcome.standing, outcome.retry_of) == ("first again", ["b", "a"], run.id)
    for done, code in ((run, "ALREADY_RETRIED"), (again, "NOT_RETRYABLE")):
        with pytest.raises(SagaplanError) as caught:
            await done.retry()
        assert caught.value.code == code


async def test_a_half_finished_for_each_goes_on_and_its_kept_writes_stay_compensable(start, tools):
    effects, failing = [], {2}

    @tools.write
    def put(ctx: Context, n: int) -> int:
        if n in failing:
            raise ToolError("no")
        effects.append(("put", n, ctx.idempotency_key))
        return n

    put.compensate(lambda ctx, result: effects.append(("undo", result, ctx.idempotency_key)))
    steps = [step("a", "put", {"n": "${item}"}, for_each=[1, 2, 3]), {"id": "q", "ask": "Keep ${a}?"}]
    run = await start(steps, on_failure="continue")
    assert sorted((await run.result()).standing) == ["a[0]", "a[2]"]
    run = await run.retry()
    assert sorted((await run.result()).standing) == ["a[0]", "a[2]"]
    failing.clear()

    again = await run.retry()
    assert (await again.wait()).questions[0].args["question"] == "Keep [1, 2, 3]?"
    await again.cancel()
    assert (await again.result()).standing == (await run.status()).standing == []
    puts, undos = ({effect[1:] for effect in effects if effect[0] == kind} for kind in ("put", "undo"))
    assert (len(effects), len(puts), puts) == (6, 3, undos)


@pytest.mark.parametrize(("action", "calls"), [("done", 1), ("fail", 2)])
async def test_it_is_refused_while_an_outcome_is_unknown(start, tools, action, calls):
    keys = []

    @tools.write(approval=False)
    def ship(ctx: Context) -> None:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise OSError("reset")

    run = await start([step("a", "ship")], on_failure="continue")
    assert (await run.result()).standing == ["a"]
    with pytest.raises(SagaplanError, match="outcome of 'a' is unknown"):
        await run.retry()
    await run.resolve("a", action)
    assert (await (await run.retry()).result()).status == "completed"
    assert len(keys) == len(set(keys)) == calls


async def test_the_refusal_says_when_it_is_the_compensation_that_is_in_doubt(start, tools, ledger):
    @tools.write
    def hold() -> None:
        ledger.append("hold")

    @hold.compensate(retry=1)
    def release() -> None:
        raise OSError("reset")

    run = await start([step("a", "hold"), step("b", "refuse", after="a")])
    await run.wait()
    await run.resolve("a", "abandon")
    await run.result()
    with pytest.raises(SagaplanError, match="outcome of the compensation of 'a' is unknown"):
        await run.retry()
    await run.resolve("a", "fail")
    assert (await (await run.retry()).wait()).standing == ["a"]
    assert ledger == ["hold"]


async def test_what_follows_a_kept_write_still_waits_for_the_steps_before_it(start, ledger, down):
    down.add("last")
    run = await start(
        [
            step("a", "book", {"what": "a"}, approval=True),
            step("kept", "mail", {"to": "b"}, after="a"),
            step("c", "try_it", {"name": "last"}, after="kept"),
        ]
    )
    await run.wait()
    await run.approve("a")
    await run.result()
    ledger.clear()
    again = await run.retry()
    await again.wait()
    await again.reject("a")
    assert ((await again.result()).step("kept").status, ledger) == ("done", [])


async def test_a_second_retry_goes_on_over_the_first_list(start, tools, ledger, down):
    sent = []
    tools.read(name="unsent")(lambda: [name for name in "abc" if name not in sent])

    @tools.write(approval=False)
    def send(name: str) -> None:
        if name in down:
            raise ToolError("no")
        sent.append(name)

    steps = [step("lock", "book", {"what": "lock"}), step("gate", "try_it", {"name": "gate"}, after="lock")]
    steps += [
        step("all", "unsent", after="gate"),
        step("each", "send", {"name": "${item}"}, for_each="${all}"),
    ]
    down.add("b")
    run = await start(steps, plan={"max_parallel": 1})
    for failing in ({"gate"}, set()):
        assert (await run.result()).status == "failed"
        down.clear()
        down.update(failing)
        run = await run.retry()
    assert ((await run.result()).status, sent) == ("completed", ["a", "b", "c"])


async def test_a_fallback_that_stands_is_kept_after_its_tool_has_dropped_it(client, tools, ledger):
    def declare(toolbox, **options):
        @toolbox.write(approval=False, **options)
        def dear(what: str) -> str:
            raise ToolError("no")

    changed = Toolbox(tools.name).include(tools)
    declare(tools, fallback="book")
    declare(changed)
    plan = Plan(steps=[step("a", "dear", {"what": "a"}), step("b", "refuse")])
    async with Worker(tools):
        run = await client.start(plan, on_failure="continue")
        await run.result()
    async with Worker(changed):
        again = await run.retry()
        assert (await again.result()).standing == ["a"]
    assert ledger == ["book a"]


async def test_a_doubt_cleared_after_the_end_needs_the_result_that_the_plan_reads(start, tools, ledger):
    @tools.write(approval=False)
    def ship() -> str:
        raise OSError("reset")

    run = await start([step("a", "ship"), step("b", "mail", {"to": "${a}"})], on_failure="continue")
    await run.result()
    with pytest.raises(SagaplanError, match="give that result too"):
        await run.resolve("a", "done")
    await run.resolve("a", "done", result="parcel")
    assert ((await (await run.retry()).result()).status, ledger) == ("completed", ["mail parcel"])


@pytest.mark.parametrize("compensable", [True, False])
async def test_a_retry_minds_the_writes_of_a_step_that_a_revision_went_round(
    start, tools, down, monkeypatch, compensable
):
    made = []

    @tools.write(approval=False)
    def put(n: int) -> int:
        if n == 2:
            raise ToolError("no")
        made.append(n)
        return n

    if compensable:
        put.compensate(lambda result: made.remove(result))
    down.add("last")
    revision = {
        "action": "replan",
        "steps": [step("other", "try_it", {"name": "last"})],
        "result": "${other}",
    }
    with ScriptedModel(revision, {"action": "give_up", "reason": "It is down."}) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        steps = [step("each", "put", {"n": "${item}"}, for_each=[1, 2])]
        run = await start(steps, plan={"max_parallel": 1}, on_failure="replan")
        assert (await run.result()).error.step == "other"
    down.clear()

    if compensable:
        with pytest.raises(SagaplanError, match=r"depends on 'each\[0\]'"):
            await run.retry()
        assert made == []
    else:
        outcome = await (await run.retry()).result()
        assert (outcome.result, outcome.standing, made) == ("last", ["each[0]"], [1])
