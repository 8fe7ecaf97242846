"""`retry` continues a run: what still stands is kept, and the rest runs again under new keys."""

import pytest

from sagaplan import Context, SagaplanError, ToolError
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
