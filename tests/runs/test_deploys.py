"""A toolbox that changes while a run waits never rolls the run back by itself."""

import pytest

from sagaplan import Approval, Plan, Toolbox, ToolError, Worker
from sagaplan.cli.affected_runs import affected_runs
from tests.support.fixtures import step, until

PLAN = Plan(
    steps=[
        step("server", "create"),
        step("pay", "pay", {"cents": 900}, after="server", fallback={"tool": "wire"}),
    ]
)


@pytest.fixture
def effects():
    return []


@pytest.fixture
def deploy(tools, effects):
    """Make a toolbox under the same name, whose `pay` is the given function, with the given options."""

    def toolbox(pay=lambda cents: effects.append(f"pay {cents}"), effect="write", **options):
        box = Toolbox(tools.name)
        box.write(name="create")(lambda: effects.append("create")).compensate(
            lambda: effects.append("delete")
        )
        box.write(name="wire", approval=False)(lambda cents: effects.append("wire"))
        if pay:
            getattr(box, effect)(name="pay", **({"approval": True} | options))(pay)
        return box

    return toolbox


@pytest.fixture
async def waiting(client, tools, deploy):
    tools.include(deploy())
    async with Worker(deploy()):
        run = await client.start(PLAN)
        await run.wait()
    return run


async def listed(client, box):
    return await client._session.store.read(affected_runs, box)


@pytest.mark.parametrize(
    "options", [{"idempotent": True, "timeout": 5}, {"approval": Approval(expires="1h")}, {"approval": False}]
)
async def test_a_call_that_still_means_the_same_runs(client, waiting, deploy, effects, options):
    box = deploy(lambda cents, express=True: effects.append(f"pay {cents} {express}"), **options)
    assert await listed(client, box) == {}
    async with Worker(box):
        await waiting.approve("pay")
        assert (await waiting.result()).status == "completed"
    assert effects == ["create", "pay 900 True"]


async def test_a_stricter_gate_asks_again(client, waiting, deploy, effects):
    box = deploy(approval=Approval(quorum=2))
    assert await listed(client, box) == {waiting.id: ["'pay' has changed its approval"]}
    async with Worker(box):
        first = (await waiting.status()).approvals[0]
        await waiting.approve("pay", by="ana")
        (second,) = (await waiting.wait()).approvals
        assert (second.quorum, second.votes, effects) == (2, [], ["create"])
        assert second.request != first.request
        for person in ("ana", "bo"):
            await waiting.approve("pay", by=person)
        assert (await waiting.result()).status == "completed"
    assert effects == ["create", "pay 900"]


@pytest.mark.parametrize(
    ("change", "complaint", "listing"),
    [
        ({"pay": None}, "left this worker's toolbox", "'pay' is gone"),
        ({"pay": lambda amount: None}, "stopped accepting these", "the arguments of 'pay' do not fit"),
        ({"effect": "read"}, "changed its effect", "'pay' has changed its effect"),
    ],
)
async def test_a_call_that_cannot_be_made_waits_for_a_person(
    client, waiting, deploy, effects, change, complaint, listing
):
    box = deploy(**change)
    assert await listed(client, box) == {waiting.id: [listing]}
    async with Worker(box):
        await waiting.approve("pay")
        view = await waiting.wait()
    assert (view.status, view.attention, effects) == ("needs_attention", ["pay"], ["create"])
    assert view.step("pay").error.code == "TOOL_CHANGED" and complaint in view.step("pay").error.message

    async with Worker(deploy()):
        await waiting.resolve("pay", "retry")
        await waiting.wait()
        await waiting.approve("pay")
        assert (await waiting.result()).status == "completed"
    assert effects == ["create", "pay 900"]


async def test_a_lost_compensation_is_listed_only_while_the_run_is_open(client, waiting, deploy):
    box = Toolbox(deploy().name)
    box.write(name="create")(lambda: None)
    box.write(name="pay")(lambda cents: None)
    box.write(name="wire", approval=False)(lambda cents: None)
    assert await listed(client, box) == {waiting.id: ["'create' has changed its compensation"]}
    async with Worker(deploy()):
        await waiting.cancel()
        await waiting.result()
    assert await listed(client, box) == {}


async def test_a_call_that_had_no_gate_asks_once_its_tool_has_one(client, waiting, deploy, effects):
    def declined(cents):
        raise ToolError("Declined.")

    box = Toolbox(deploy().name)
    box.write(name="create")(lambda: None).compensate(lambda: effects.append("delete"))
    box.write(name="pay")(declined)
    box.write(name="wire", approval=True)(lambda cents: effects.append("wire"))
    assert await listed(client, box) == {waiting.id: ["'wire' has changed its approval"]}
    async with Worker(box):
        await waiting.approve("pay")
        asked = await until(
            waiting, "approval_requested", after=(await until(waiting, "step_degraded")).number
        )
        assert (asked.tool, effects) == ("wire", ["create"])
        await waiting.approve(asked.request)
        assert (await waiting.result()).status == "completed"
    assert effects == ["create", "wire"]
