"""A large value is loaded once, and no value or schema is worked on in the worker's event loop."""

import asyncio
import threading
from typing import Annotated

import pytest
from pydantic import AfterValidator
from temporalio import activity

from sagaplan.activities import evaluation
from sagaplan.activities.large_values import OpenValues, in_thread, is_large
from sagaplan.activities.services import NotStarted
from sagaplan.engine.values import Value
from sagaplan.plan import keywords
from tests.support.fixtures import SLOW, STUCK, refused, step, until

TEXT = {"type": "string", "pattern": SLOW}


@pytest.fixture
def in_a_loop(monkeypatch):
    """For each match of a pattern, whether an event loop had to wait for it."""
    found, matches = [], keywords.matches

    def noted(pattern, text):
        found.append(asyncio._get_running_loop() is not None)
        return matches(pattern, text)

    monkeypatch.setattr(keywords, "matches", noted)
    return found


async def test_a_slow_pattern_of_a_tool_fails_only_its_own_step(start, tools, hurry, in_a_loop):
    called = []
    takes = {"type": "object", "properties": {"text": TEXT}}
    tools.read(name="source")(lambda: STUCK)
    for name, options in {
        "look": {"effect": "read"},
        "put": {"approval": False},
        "ask": {"approval": True},
    }.items():
        tools.add(name, lambda text: called.append(text), input_schema=takes, **options)
    tools.add("give", lambda: STUCK, effect="read", input_schema={"type": "object"}, output_schema=TEXT)
    steps = [step(name, name, {"text": "${text}"}) for name in ("look", "put", "ask")]
    steps += [step("text", "source"), step("give", "give"), step("fine", "look", {"text": "aa"})]

    outcome = await (await start(steps, plan={"on_failure": "continue"})).result()

    errors = {one.id: one.error for one in outcome.steps if one.error}
    assert {name: error.code for name, error in errors.items()} == {
        **dict.fromkeys(["look", "put", "ask"], "INVALID_ARGUMENTS"),
        "give": "INVALID_RESULT",
    }
    assert all("takes more than the limit" in error.message for error in errors.values())
    assert called == ["aa"]
    assert set(in_a_loop) == {False}


async def test_an_answer_an_edit_or_a_callback_that_matches_too_slowly_is_refused(
    start, tools, hurry, in_a_loop
):
    takes = {"type": "object", "properties": {"text": TEXT}}
    tools.add("put", lambda text: text, input_schema=takes, approval=True)
    steps = [
        {"id": "question", "ask": "Which?", "returns": TEXT},
        step("write", "put", {"text": "${inputs.text}"}),
        {"id": "sent", "receive": "the text", "returns": TEXT},
    ]
    run = await start(steps, plan={"inputs": {"text": TEXT}}, inputs={"text": "a"})
    for kind in ("answer_requested", "approval_requested", "callback_awaited"):
        await until(run, kind)

    assert await refused(run.answer("question", STUCK)) == "INVALID_ANSWER"
    assert await refused(run.approve("write", args={"text": STUCK})) == "INVALID_ARGUMENTS"
    assert await refused(run.send("sent", STUCK)) == "INVALID_VALUE"
    await run.answer("question", "aa")
    await run.approve("write")
    await run.send("sent", "aaa")

    assert [one.result for one in (await run.result()).steps] == ["aa", "a", "aaa"]
    assert set(in_a_loop) == {False}


@pytest.mark.parametrize("kind", ["read", "write"])
async def test_other_runs_go_on_while_arguments_are_validated(start, tools, kind):
    began, may_end = threading.Event(), threading.Event()

    def hold(rows):
        began.set()
        assert may_end.wait(60)
        return rows

    def count(rows: Annotated[list[int], AfterValidator(hold)]) -> int:
        return len(rows)

    (tools.read if kind == "read" else tools.write(approval=False))(count)
    tools.read(name="numbers")(lambda: list(range(10_000)))
    held = await start([step("all", "numbers"), step("n", "count", {"rows": "${all}"})])
    try:
        await asyncio.to_thread(began.wait, 60)
        assert (await (await start([step("other", "numbers")])).result()).status == "completed"
    finally:
        may_end.set()
    assert (await held.result()).step("n").result == 10_000


@pytest.mark.parametrize("kind", ["read", "inline", "write", "result"])
async def test_other_runs_go_on_while_many_items_are_slow_to_match(start, tools, monkeypatch, kind):
    began, may_end, matches = threading.Event(), threading.Event(), keywords.matches

    def held(pattern, text):
        if text == STUCK:
            began.set()
            assert may_end.wait(120)
        return matches(pattern, "a")

    monkeypatch.setattr(keywords, "matches", held)
    takes = {"type": "object", "properties": {"text": {} if kind == "result" else TEXT}}
    options = {"approval": False} if kind == "write" else {"effect": "read", "inline": kind == "inline"}
    tools.add("echo", lambda text: text, input_schema=takes, output_schema=TEXT, **options)
    tools.read(name="texts")(lambda: [STUCK] * 12)
    each = step("each", "echo", {"text": "${item}"}, for_each="${texts}")
    slow = await start([step("texts", "texts"), each], plan={"max_parallel": 12})
    try:
        await asyncio.to_thread(began.wait, 60)
        other = await start([step("other", "echo", {"text": "aa"})])
        assert (await asyncio.wait_for(other.result(), 60)).step("other").result == "aa"
    finally:
        may_end.set()
    assert (await slow.result()).step("each").result == [STUCK] * 12


async def test_work_that_waits_too_long_is_dropped_and_work_that_hangs_is_left_behind():
    began, may_end, done = threading.Event(), threading.Event(), []
    hung = asyncio.ensure_future(in_thread(1, lambda: (began.set(), may_end.wait(60))))
    await asyncio.to_thread(began.wait, 60)
    with pytest.raises(NotStarted):
        await in_thread(2, lambda: done.append(2), wait=0.01)

    hung.cancel()
    await asyncio.wait([hung])
    await in_thread(3, lambda: done.append(3), wait=30)
    may_end.set()
    assert done == [3]


async def test_a_question_that_no_answer_could_fit_is_not_asked(start, tools):
    tools.read(name="pattern")(lambda: "(a{999}){999}")
    question = {"id": "q", "ask": "Which?", "returns": {"type": "string", "pattern": "${p}"}}
    outcome = await (await start([step("p", "pattern"), question])).result()
    assert outcome.step("q").error.code == "LIMIT"


async def test_an_inline_read_of_a_large_value_is_kept_out_of_the_workflow_task(start, tools):
    @tools.read(inline=True, retry=1)
    async def is_local(value: str) -> bool:
        return activity.info().is_local

    tools.read(name="text")(lambda: "x" * 2_000_000)
    run = await start([step("text", "text"), step("a", "is_local", {"value": "${text}"})])
    assert (await run.result()).step("a").result is False


async def test_the_items_of_a_large_list_load_it_once(start, tools, monkeypatch):
    sizes, decode = [], evaluation.decode
    monkeypatch.setattr(evaluation, "decode", lambda data: sizes.append(len(data)) or decode(data))
    tools.read(name="rows")(lambda: [{"id": n, "pad": "x" * 500_000} for n in range(10)])
    tools.read(name="same")(lambda value: value)
    each = step("each", "same", {"value": "${item.id}"}, for_each="${rows}")
    run = await start([step("rows", "rows"), each], plan={"max_parallel": 2})

    assert (await run.result()).step("each").result == list(range(10))
    assert sum(size > 5_000_000 for size in sizes) == 1


async def test_a_batch_that_stores_its_values_on_the_way_loses_none(start, tools, monkeypatch):
    monkeypatch.setattr(evaluation, "_PENDING_BYTES", 30_000)
    tools.read(name="text")(lambda: "x" * 20_000)
    tools.read(name="tail")(lambda value: value[-2:])
    each = step("each", "tail", {"value": "${text}${item}"}, for_each=list(range(6)))
    outcome = await (await start([step("text", "text"), each])).result()
    assert outcome.step("each").result == [f"x{n}" for n in range(6)]


def test_open_values_stay_within_their_room_and_go_once_unused():
    fetched = []
    values = OpenValues(lambda handle: fetched.append(handle) or handle, room=100)
    for name in "abcdefghijakabXXXX":
        assert values.get(Value(handle=name, size=90 if name == "X" else 10)) == name
    assert fetched == list("abcdefghijkbXX")

    values.drop_unused()
    assert len(values) == 2
    values.seconds = 0
    values.drop_unused()
    assert len(values) == 0


async def test_small_data_does_not_wait_for_large_data():
    may_end, large = threading.Event(), {"rows": [[0] * 100] * 100}
    assert is_large(large)
    held = [asyncio.ensure_future(in_thread(large, lambda: may_end.wait(60))) for _ in range(40)]
    await asyncio.sleep(0)
    await in_thread({"rows": [0]}, may_end.set)
    assert all(await asyncio.gather(*held))
