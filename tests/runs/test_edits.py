"""An approver's edit holds for each fallback that takes the argument, and ends with a rejection."""

import pytest

from sagaplan import Approval, ToolError
from tests.support.fixtures import step, until

ORDER = {"to": "acme", "cents": 900}


@pytest.fixture
def calls(tools):
    """`card` and `cheque` refuse every call. `card` falls back on `wire`, after any fallback of its step."""
    made = []

    def declare(name, **options):
        @tools.write(name=name, **options)
        async def pay(to: str, cents: int) -> None:
            made.append((name, to, cents))
            if name != "wire":
                raise ToolError("Declined.")

    declare("wire", approval=False)
    declare("cheque", approval=False)
    declare("draft", approval=True)
    declare("card", approval=True, fallback="wire")
    declare("bond", approval=Approval(quorum=2), fallback="wire")

    @tools.write(approval=False)
    async def voucher(amount: int) -> None:
        made.append(("voucher", amount))
        raise ToolError("Declined.")

    return made


@pytest.mark.parametrize(
    ("fallback", "second"),
    [
        ({"tool": "cheque"}, ("cheque", "acme", 40)),
        ({"tool": "cheque", "args": {"to": "bank", "cents": "${price}"}}, ("cheque", "bank", 40)),
        ({"tool": "voucher", "args": {"amount": "${price}"}}, ("voucher", 40)),
        ({"tool": "cheque", "args": {"to": "acme", "cents": 5}}, ("cheque", "acme", 5)),
    ],
    ids=["no arguments of its own", "the same reference", "under another name", "another value"],
)
async def test_an_edit_reaches_every_fallback_that_takes_the_argument(start, ledger, calls, fallback, second):
    pay = step("pay", "card", ORDER | {"cents": "${price}"}, fallback=fallback)
    run = await start([step("price", "echo", {"value": 900}), pay])
    await run.wait()
    await run.approve("pay", args={"cents": 40})

    assert (await run.result()).status == "completed"
    assert calls == [("card", "acme", 40), second, ("wire", "acme", 40)]


async def test_a_gated_fallback_shows_the_edit_and_a_later_edit_adds_to_it(start, calls):
    run = await start([step("pay", "card", ORDER, fallback={"tool": "draft"})])
    await run.wait()
    await run.approve("pay", args={"cents": 40, "to": "ana"})
    asked = await until(run, "approval_requested", after=(await until(run, "step_degraded")).number)
    assert (asked.tool, asked.args) == ("draft", {"to": "ana", "cents": 40})
    await run.approve(asked.request, args={"cents": 7})

    await run.result()
    assert calls == [("card", "ana", 40), ("draft", "ana", 7), ("wire", "ana", 7)]


async def test_an_edit_of_one_item_leaves_the_others_alone(start, calls):
    run = await start([step("pay", "card", {"to": "${item}", "cents": 900}, for_each=["ana", "bo"])])
    await run.wait()
    await run.approve("pay[1]", args={"cents": 40})
    await run.approve("pay[0]")

    await run.result()
    assert sorted(one for one in calls if one[0] == "wire") == [("wire", "ana", 900), ("wire", "bo", 40)]


async def test_a_rejected_edit_is_neither_asked_for_again_nor_handed_to_a_fallback(start, calls):
    run = await start([step("pay", "bond", ORDER)], on_failure="pause")
    await run.wait()
    await run.approve("pay", by="eve", args={"to": "eve"})
    await run.reject("pay", by="ana")
    paused = await until(run, "attention_needed")
    await run.resolve("pay", "retry")

    assert (await until(run, "approval_requested", after=paused.number)).args == ORDER
    for person in ("ana", "bo"):
        await run.approve("pay", by=person)
    await run.result()
    assert calls == [("bond", "acme", 900), ("wire", "acme", 900)]
