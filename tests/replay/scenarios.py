"""The runs whose histories are recorded. To cover a new path, add a run and its entry in `OUTCOMES`."""

from collections.abc import AsyncIterator
from typing import Any
from unittest.mock import patch

from sagaplan import Plan, Run
from sagaplan.client import launcher
from sagaplan.testing import ScriptedModel, tool_calls
from tests.support.fixtures import until
from tests.support.rig import Rig
from tests.support.world import call, chain

OUTCOMES = {
    "completed": ("completed", None),
    "compensated": ("failed", "TOOL_FAILED"),
    "cancelled": ("cancelled", "CANCELLED"),
    "deadline": ("failed", "DEADLINE"),
    "rejected": ("failed", "REJECTED"),
    "expired": ("failed", "APPROVAL_EXPIRED"),
    "resolved": ("failed", "TOOL_FAILED"),
    "continued": ("failed", "TOOL_FAILED"),
    "withdrawn": ("cancelled", "CANCELLED"),
    "retried": ("failed", "TOOL_FAILED"),
    "retry": ("completed", None),
    "fallbacks": ("completed", None),
    "polled": ("failed", "UNTIL_TIMEOUT"),
    "large": ("failed", "TOOL_FAILED"),
    "inline": ("completed", None),
    "edited": ("failed", "REJECTED"),
    "asked": ("failed", "REJECTED"),
    "paused": ("failed", "TOOL_FAILED"),
    "replanned": ("completed", None),
    "reviewed": ("completed", None),
    "open-approval": ("waiting", None),
    "open-review": ("waiting", None),
    "open-attention": ("needs_attention", None),
    "open-sleeping": ("running", None),
}
"""The status and the error code of each run when its history is taken."""

_WRITES = [call("first", "charge"), call("second", "reserve", trouble="flaky")]
_IDLE = {"id": "idle", "wait": "1h"}
_ITEMS = call("items", "charge", cents="${item}") | {"for_each": [1, 2, 3]}
_PAYMENTS = call("pay", "pay_out", cents="${item}") | {"for_each": [1, 2, 3]}


async def runs(rig: Rig, model: ScriptedModel) -> AsyncIterator[Run]:
    """Each run is yielded once it has had all that it will get from a person."""
    for group in (_endings(rig), _retries(rig), _steps(rig), _people(rig), _planned(rig, model), _open(rig)):
        async for run in group:
            yield run


async def _start(rig: Rig, name: str, steps: list[dict[str, Any]], review: bool = False, **plan: Any) -> Run:
    given = Plan.model_validate({"steps": steps, **plan})
    return await rig.client.start(given, id=name, actor="dana", review=review)


async def _endings(rig: Rig) -> AsyncIterator[Run]:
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

    with patch.object(launcher, "HISTORY_EVENTS", 60):
        run = await _start(rig, "continued", chain(*_WRITES, _ITEMS, call("check", "verify")))
    yield run

    run = await _start(rig, "withdrawn", chain(call("first", "charge"), call("stuck", "queue_up")))
    await until(run, "step_started", "stuck")
    await run.cancel(by="dana")
    yield run


async def _retries(rig: Rig) -> AsyncIterator[Run]:
    """The retry keeps `sent` and two items of `posts`, and runs `first` again because it was compensated."""
    posts = call("posts", "post", number="${item}") | {"for_each": [1, 2, 3, 4]}
    steps = chain(call("seen", "look"), call("sent", "ship"), call("first", "charge"), posts)
    run = await _start(rig, "retried", steps, max_parallel=1)
    yield run

    rig.world.release("retry")
    yield await run.retry(id="retry")


async def _steps(rig: Rig) -> AsyncIterator[Run]:
    steps = [
        call("by_tool", "charge", trouble="refuse") | {"fallback": {"tool": "reserve", "args": {}}},
        call("by_value", "verify") | {"fallback": {"value": 3}},
        call("by_its_own", "glance"),
    ]
    yield await _start(rig, "fallbacks", steps, result=["${by_tool}", "${by_value}", "${by_its_own}"])

    ready = call("ready", "poll") | {"until": "${ready} >= 3", "every": 0.1}
    never = call("never", "look") | {"until": "${never} == 8", "every": 0.4, "within": 1}
    yield await _start(rig, "polled", chain(ready, never))

    steps = chain(
        call("pages", "pages"),
        call("sizes", "measure", text="${item}") | {"for_each": "${pages}"},
        call("book", "publish", text="${pages[0]}${pages[1]}"),
        call("check", "verify") | {"when": '"ab" in ${book}'},
    )
    run = await _start(rig, "large", steps)
    await until(run, "approval_requested")
    for person in ("ana", "bo"):
        await run.approve("book", by=person)
    yield run

    steps = [
        call("two", "double", number=1),
        call("four", "double", number="${two}"),
        call("many", "double", number="${item}") | {"for_each": ["${two}", "${four}", 5]},
        call("none", "double", number=-1) | {"fallback": {"value": 0}},
        call("skipped", "double", number=1) | {"when": "${four} > 4"},
        call("pay", "charge", cents="${skipped ?? many[-1]}"),
    ]
    yield await _start(rig, "inline", steps, result="${many}")


async def _people(rig: Rig) -> AsyncIterator[Run]:
    run = await _start(rig, "edited", [_PAYMENTS | {"for_each": [1, 2, 3, 4]}])
    requests = {request.step: request.request for request in (await run.wait()).approvals}
    await run.approve(requests["pay[0]"], by="dana", args={"cents": 10})
    await run.approve([requests["pay[1]"], requests["pay[2]"]], by="dana")
    await run.wait()
    await run.reject(requests["pay[3]"], by="dana", reason="Three are enough.")
    yield run

    steps = [
        {"id": "cents", "ask": "How much?", "returns": {"type": "integer"}, "roles": ["finance"]},
        call("pay", "charge", cents="${cents}"),
        {"id": "sure", "ask": "Keep ${pay}?", "returns": {"type": "boolean"}, "timeout": "1d"},
    ]
    run = await _start(rig, "asked", steps)
    await run.answer((await until(run, "answer_requested", "cents")).request, 40, by="ana", roles=["finance"])
    await run.reject((await until(run, "answer_requested", "sure")).request, by="dana")
    yield run

    steps = [
        *chain(call("first", "charge"), call("given", "verify"), call("again", "verify")),
        call("dropped", "measure", text="") | {"after": ["again"]},
        call("odd", "garble") | {"after": ["again"]},
        call("pay", "charge", cents="${given}") | {"after": ["odd"]},
    ]
    run = await _start(rig, "paused", steps, on_failure="pause")
    await until(run, "attention_needed", "given")
    await run.resolve("given", "done", result=9, by="dana")
    await until(run, "attention_needed", "again")
    rig.world.release(run.id)
    await run.resolve("again", "retry", by="dana")
    for step, action in (("dropped", "abandon"), ("odd", "done")):
        await until(run, "attention_needed", step)
        await run.resolve(step, action, by="dana")
    yield run


async def _planned(rig: Rig, model: ScriptedModel) -> AsyncIterator[Run]:
    model.add(
        {"steps": chain({"id": "study", "task": "Look around", "tools": ["look"]}, call("check", "verify"))},
        tool_calls(("look", {})),
        "There are seven.",
        {"action": "replan", "steps": [call("fix", "charge")]},
        {"action": "respond", "answer": "Charged.", "citations": ["fix"]},
    )
    yield await rig.client.start("Charge what is due", id="replanned", actor="dana")

    model.add(*({"steps": [call("pay", "charge", cents=cents)], "result": "${pay}"} for cents in (900, 9)))
    run = await rig.client.start("Charge nine cents", id="reviewed", actor="dana", review=True)
    draft = await until(run, "approval_requested")
    await run.reject(draft.request, by="dana", reason="That is nine euros.")
    await run.approve((await until(run, "approval_requested", after=draft.number)).request, by="dana")
    yield run


async def _open(rig: Rig) -> AsyncIterator[Run]:
    run = await _start(rig, "open-approval", [_PAYMENTS, call("book", "publish", text="A draft")])
    await run.wait()
    await run.approve("pay[0]", by="dana")
    await run.approve("book", by="ana", args={"text": "A better draft"})
    await run.wait()
    yield run

    run = await _start(rig, "open-review", _WRITES, review=True)
    await run.wait()
    yield run

    run = await _start(rig, "open-attention", chain(call("first", "charge"), call("odd", "garble")))
    await run.wait()
    yield run

    run = await _start(rig, "open-sleeping", chain(call("first", "charge"), _IDLE), timeout="1d")
    await until(run, "step_started", "idle")
    yield run
