"""Large and odd values work, or fail naming the step. Either way a write is called once."""

import pytest

from sagaplan import Client, File, Plan, SagaplanError, Worker
from sagaplan.plan import limits
from sagaplan.settings import Settings
from sagaplan.workflows import dispatcher
from tests.support.fixtures import history, step


def nested(depth):
    return [nested(depth - 1)] if depth else []


ODD = {
    "large": ("字" * 1_700_000, "字" * 1_700_000),
    "nan": ({"x": float("nan"), "y": float("-inf")}, {"x": None, "y": None}),
    "nul": ({"a\x00": "b\x00"}, {"a\x00": "b\x00"}),
    "surrogate": ("a\ud800", "a\ufffd"),
    "text_bytes": (b"abc", "abc"),
    "huge_number": (10**30, 10**30),
    "bytes": (b"\xff\x00", "INVALID_RESULT"),
    "object": (object(), "INVALID_RESULT"),
    "deep": (nested(150), "LIMIT"),
    "error": (ValueError("x\x00\ud800" * 1_000_000), "TOOL_FAILED"),
}


async def test_odd_results_and_errors(settings, database_url, tools, ledger):
    calls = []

    @tools.write(approval=False)
    def make(kind: str):
        calls.append(kind)
        if isinstance(ODD[kind][0], Exception):
            raise ODD[kind][0]
        return ODD[kind][0]

    steps = [step(kind, "make", {"kind": kind}) for kind in ODD]
    steps += [step(f"{kind}_again", "echo", {"value": f"${{{kind}}}"}) for kind in ODD]
    there = Settings.load(database_url=database_url)
    async with await Client.connect(tools, settings=there) as client, Worker(tools, settings=there):
        run = await client.start(Plan(goal="a\x00b", steps=steps, on_failure="continue"))
        outcome = await run.result()
        (events,) = await history(client, run)

    found = {
        kind: one.code if (one := outcome.step(kind).error) else outcome.step(f"{kind}_again").result
        for kind in ODD
    }
    assert found == {kind: expected for kind, (_, expected) in ODD.items()}
    assert all(one.error.step == one.id for one in outcome.steps if one.error)
    assert sorted(calls) == sorted(outcome.standing) == sorted(ODD)
    assert outcome.goal == "a\x00b"
    assert sum(event.ByteSize() for event in events) < 300_000


async def test_a_result_past_the_limit_names_it(start, tools):
    tools.read(name="flood")(lambda: "x" * limits.RESULT_BYTES)
    error = (await (await start([step("a", "flood")])).result()).error
    assert (error.code, error.step, error.attempts) == ("LIMIT", "a", 1)


async def test_conditions_approvals_and_compensations_open_large_values(start, tools, ledger):
    text = "x" * 100_000
    tools.read(name="load")(lambda: {"text": text, "n": 3})
    run = await start(
        [
            step("a", "load"),
            step("no", "refuse", when="${a.n} > 5"),
            step("poll", "load", until="${poll.n} == ${a.n}"),
            step("b", "book", {"what": "${poll.text}"}, approval=True),
            step("c", "refuse", after="b"),
        ]
    )
    assert (await run.wait()).approvals[0].args == {"what": text}
    await run.approve("b")
    assert (await run.result()).error.step == "c"
    assert ledger == [f"book {text}", f"unbook {text}"]


async def test_a_short_plan_cannot_multiply_a_value_past_the_limit(start, tools, ledger):
    tools.read(name="load")(lambda: "x" * 15_000)
    outcome = await (await start([step("a", "load"), step("b", "echo", {"value": "${a}" * 5000})])).result()
    assert (outcome.error.code, outcome.error.step) == ("LIMIT", "b")


async def test_a_file_reaches_the_next_tool_and_the_client(start, tools):
    data = bytes(range(256)) * 1000

    @tools.read
    def draw() -> dict[str, File]:
        return {"chart": File("chart.png", data)}

    @tools.read
    def weigh(file: File) -> int:
        return sum(file.read())

    run = await start(
        [step("a", "draw"), step("b", "weigh", {"file": "${a.chart}"})], plan={"result": "${a.chart}"}
    )
    outcome = await run.result()
    assert (outcome.result["media_type"], outcome.step("b").result) == ("image/png", sum(data))
    assert await run.download(outcome.result) == data
    with pytest.raises(SagaplanError, match="no file"):
        await (await start([])).download(outcome.result)


async def test_many_large_inline_reads_do_not_overflow_a_workflow_task(start, tools, monkeypatch):
    monkeypatch.setattr(dispatcher, "_INLINE_SECONDS", 60)

    @tools.read(inline=True)
    async def page() -> str:
        return "x" * 16_000

    run = await start([step("a", "page", for_each=list(range(300)))], plan={"max_parallel": 128})
    assert (await run.result()).status == "completed"
