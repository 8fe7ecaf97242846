"""A gated call runs only with the exact arguments that were approved."""

import asyncio
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

from sagaplan import Approval, Context, Plan, ToolError, Worker
from tests.support.fixtures import refused, step, until

PAY = [step("pay", "pay", {"cents": 900})]


class Terms(BaseModel):
    days: int = 30


def declare_pay(tools, approval=True, **options):
    paid = []

    @tools.write(approval=approval, **options)
    async def pay(cents: int, currency: str = "EUR", terms: Terms | None = None) -> None:
        paid.append({"cents": cents, "currency": currency, "terms": terms and terms.model_dump()})

    return paid


@pytest.mark.parametrize("still_open", [True, False])
async def test_twice_approved_then_rejected_is_one_call_one_repeat_and_one_conflict(start, tools, still_open):
    paid = declare_pay(tools)
    others = [{"id": "hold", "ask": "Done?"}] if still_open else []
    run = await start([step("pay", "pay", {"cents": 900, "terms": {}}), *others])
    asked = await until(run, "approval_requested")
    shown = (await run.status()).approvals[0].args

    assert (await run.approve(asked.request, by="ana")).outcome == "accepted"
    await until(run, "step_done" if still_open else "run_ended")
    assert (await run.approve(asked.request, by="ana")).outcome == "repeat"
    assert await refused(run.reject("pay", by="bo")) == "CONFLICT"

    final = {"cents": 900, "currency": "EUR", "terms": {"days": 30}}
    assert [asked.args, shown, (await run.status()).step("pay").args, *paid] == [final] * 4


async def test_when_decides_call_by_call_and_fails_closed(start, tools):
    paid = declare_pay(tools, Approval(when=lambda args: 1000 / args["cents"] < 2))
    run = await start([step("pay", "pay", {"cents": "${item}"}, for_each=[10, 900, 0])])
    assert [request.step for request in (await run.wait()).approvals] == ["pay[1]", "pay[2]"]
    assert [one["cents"] for one in paid] == [10]
    await run.approve("pay")
    assert ((await run.result()).status, len(paid)) == ("completed", 3)


async def test_a_quorum_needs_different_people_with_the_role(start, tools):
    paid = declare_pay(tools, Approval(quorum=2, roles=["finance"]))
    run = await start(PAY)
    await run.wait()
    assert await refused(run.approve("pay", by="eve")) == "FORBIDDEN"
    outcomes = [(await run.approve("pay", by="ana", roles=["finance"])).outcome for _ in range(2)]
    assert (outcomes, (await run.status()).approvals[0].votes, paid) == (["counted", "repeat"], ["ana"], [])
    await asyncio.gather(*(run.approve("pay", by=name, roles=["finance"]) for name in ("bo", "cy", "di")))
    assert ((await run.result()).status, len(paid)) == ("completed", 1)


async def test_an_edit_is_checked_and_prepared_again_and_the_undo_sees_that(start, tools, ledger):
    config, prepared = {"pool": 8, "ttl": 60}, []

    @tools.write(approval=True)
    def put(ctx: Context, key: str, value: int) -> None:
        assert ctx.prepared == Terms(days=config[key])
        config[key] = value

    @put.prepare
    def old(ctx: Context) -> Terms:
        prepared.append(ctx.args["key"])
        if ctx.args["key"] not in config:
            raise ToolError("No such key.", code="NO_KEY")
        return Terms(days=config[ctx.args["key"]])

    @put.compensate
    def restore(ctx: Context) -> None:
        ledger.append(dict(config))
        config[ctx.args["key"]] = ctx.prepared.days

    run = await start([step("a", "put", {"key": "pool", "value": 40}), step("b", "refuse", after="a")])
    (request,) = (await run.wait()).approvals
    assert (request.prepared, request.reversible) == ({"days": 8}, True)
    assert await refused(run.approve("a", args={"value": "many"})) == "INVALID_ARGUMENTS"
    assert await refused(run.approve("a", args={"key": "nope"})) == "NO_KEY"
    await run.approve(request.request, args={"key": "ttl"})
    await run.result()
    assert (ledger, config, prepared) == (
        [{"pool": 8, "ttl": 40}],
        {"pool": 8, "ttl": 60},
        ["pool", "nope", "ttl"],
    )


async def test_a_malformed_signal_changes_nothing_and_is_recorded(start, client, tools):
    paid = declare_pay(tools)
    run = await start(PAY)
    asked = await until(run, "approval_requested")
    good = {"request": asked.request, "verdict": "approve", "by": "ana"}
    bad = [
        [],
        ["yes"],
        [b"\xff"],
        [good, good],
        [good | {"by": ""}],
        [good | {"arg": {}}],
        [good | {"by": "x" * 300_000}],
    ]
    handle = await client._session.handle(run.id)
    for arguments in (*bad, [good | {"request": "old"}]):
        await handle.signal("decide", args=arguments)
    await handle.signal("approve", good)
    await handle.signal("decide", good)

    codes = [event.data.get("code") async for event in run.events() if event.type == "decision"]
    assert codes == ["MALFORMED_DECISION"] * len(bad) + ["STALE_REQUEST", "MALFORMED_DECISION", None]
    assert len(paid) == 1


@pytest.mark.slow
async def test_an_approval_that_expires_with_no_worker_reads_so_and_a_late_one_is_refused(client, tools):
    paid = declare_pay(tools, Approval(expires=15))
    async with Worker(tools):
        late, timely = [await client.start(Plan(steps=PAY)) for _ in range(2)]
        expiry = max(
            view.approvals[0].expires_at for view in await asyncio.gather(late.wait(), timely.wait())
        )
    assert (await timely.approve("pay")).outcome == "queued"
    await asyncio.sleep((expiry - datetime.now(UTC)).total_seconds())

    view = await late.status()
    assert (view.approvals, view.step("pay").error.code) == ([], "APPROVAL_EXPIRED")
    assert await refused(late.approve("pay")) == "APPROVAL_EXPIRED"
    async with Worker(tools):
        assert (await late.result()).error.code == "APPROVAL_EXPIRED"
        assert (await timely.result()).status == "completed"
    assert len(paid) == 1


async def test_an_answer_must_fit_the_question(start, ledger):
    ask = {"id": "q", "ask": "Which of ${a}?", "returns": {"enum": "${a[*]}"}, "roles": "ops"}
    run = await start([step("a", "echo", {"value": ["x", "y"]}), ask, step("b", "book", {"what": "${q}"})])
    assert (await run.wait()).questions[0].args == {
        "question": 'Which of ["x", "y"]?',
        "returns": {"enum": ["x", "y"]},
    }
    assert await refused(run.answer("q", "y")) == "FORBIDDEN"
    assert await refused(run.answer("q", "z", roles=["ops"])) == "INVALID_ANSWER"
    assert await refused(run.approve("a")) == "NOT_AWAITING_APPROVAL"
    await run.answer("q", "y", roles=["ops"])
    assert ((await run.result()).status, ledger) == ("completed", ["book y"])


async def test_an_answer_that_should_be_a_date_is_one(start):
    run = await start([{"id": "q", "ask": "When?", "returns": {"type": "string", "format": "date"}}])
    await run.wait()
    assert await refused(run.answer("q", "next tuesday")) == "INVALID_ANSWER"
    await run.answer("q", "2031-02-03")
    assert (await run.result()).step("q").result == "2031-02-03"


@pytest.mark.parametrize(("verdict", "effects"), [("approve", ["book a"]), ("reject", [])])
async def test_review_shows_the_whole_plan_first(start, client, ledger, verdict, effects):
    steps = [step("a", "book", {"what": "a"})]
    run = await start(steps, review=True)
    await run.wait()
    (request,) = await client.approvals()
    assert (request.step, request.args["steps"], ledger) == ("plan", steps, [])
    await getattr(run, verdict)("plan")
    await run.result()
    assert ledger == effects


async def test_a_result_given_for_a_paused_question_must_fit_it(start):
    ask = {"id": "q", "ask": "How many?", "returns": {"type": "integer"}}
    run = await start([ask], plan={"result": "${q}"}, on_failure="pause")
    await run.wait()
    await run.reject("q")
    assert (await run.wait()).attention == ["q"]
    assert await refused(run.resolve("q", "done", result="many")) == "INVALID_RESULT"
    await run.resolve("q", "done", result=3)
    assert (await run.result()).result == 3
