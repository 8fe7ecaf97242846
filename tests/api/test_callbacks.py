"""Values that are sent to `receive` steps: at their addresses, by hand, early, late and across retries."""

import asyncio
import logging

import pytest

from sagaplan import Plan, ToolError
from sagaplan.plan import limits
from sagaplan.starter import Client
from sagaplan.store import callbacks, pruning
from tests.api.desk import ECHO, refusal
from tests.support.fixtures import refused, step, until
from tests.support.servers import TemporalServer

PARCEL = {"type": "object", "properties": {"parcel": {"type": "string"}}, "required": ["parcel"]}
SHIPPED = {"id": "shipped", "receive": "The laptop has shipped", "returns": PARCEL}
ORDER = step("order", "order", {"notify": "${callback_url('shipped')}"})
AFTER_ORDER = SHIPPED | {"after": ["order"]}
CHECK = step("check", "check", after=["order"])
RESULT = {"result": "${shipped}"}
ONE, OTHER = {"parcel": "P1"}, {"parcel": "P2"}


class Vendor:
    def __init__(self, desk):
        self.desk, self.addresses, self.early, self.broken = desk, [], None, True

        @desk.tools.write
        async def order(notify: str) -> None:
            self.addresses.append(notify)
            if self.early:
                assert (await self.call_back(self.early)).status_code == 202

        @order.compensate
        def cancel_order(result: None) -> None:
            pass

        @desk.tools.read
        def check() -> None:
            if self.broken:
                raise ToolError("Not yet.")

    async def work(self):
        self.desk.settings = self.desk.settings.model_copy(update={"callback_url": self.desk.url + "/"})
        await self.desk.work()

    async def start(self, *steps, **plan):
        plan = Plan.model_validate({"steps": steps, **plan})
        return await Client(self.desk.session, self.desk.tools).start(plan, actor="requester")

    async def call_back(self, value, order=-1, **more):
        return await self.desk.http.post(self.addresses[order], json=value, **more)


@pytest.fixture
def idle(bare):
    return Vendor(bare)


@pytest.fixture
async def vendor(idle):
    await idle.work()
    return idle


async def test_an_address_takes_one_fitting_value_and_reveals_nothing(vendor, caplog):
    caplog.set_level(logging.DEBUG, "sagaplan.api")
    caplog.set_level(logging.INFO, "uvicorn.access")
    run = await vendor.start(ORDER, AFTER_ORDER, **RESULT)
    await until(run, "callback_awaited")
    (address,), http = vendor.addresses, vendor.desk.http

    answers = [await vendor.call_back({"parcel": []}, headers={"Host": "hooks.example.com"})]
    await vendor.desk.hire()
    answers += [
        await http.post(address, content="{"),
        await vendor.call_back({"parcel": "x" * limits.CALLBACK_BYTES}),
        await http.post(address[:-48] + "0" * 48, json=ONE),
        await http.post(address + "%00", json=ONE),
        await http.get(address),
    ]
    assert [refusal(one)[0] for one in answers] == [422, 400, 413, 404, 404, 405]
    assert "parcel" in (await run.status()).step("shipped").failed_attempts[0].message

    answers += [await vendor.call_back(ONE), await vendor.call_back(ONE)]
    assert (await run.result()).result == ONE
    answers += [await vendor.call_back(ONE), await vendor.call_back(OTHER)]
    assert [one.status_code for one in answers[-4:]] == [202, 202, 202, 409]
    logged = "".join(one.getMessage() for one in caplog.records if not one.name.startswith("http"))
    assert "POST /callbacks/" in logged and address[-48:] not in logged
    for secret in (run.id, address[-48:], "shipped", "parcel"):
        assert not any(secret in one.text for one in answers)


async def test_a_vendor_may_call_back_before_its_order_has_returned(vendor):
    vendor.early = ONE

    assert (await (await vendor.start(ORDER, AFTER_ORDER, **RESULT)).result()).result == ONE


async def test_an_empty_body_is_null(vendor):
    run = await vendor.start(ORDER, {"id": "shipped", "receive": "A ping"}, result=["${shipped}"])
    await until(run, "step_done", "order")

    assert (await vendor.desk.http.post(vendor.addresses[0])).status_code == 202
    assert (await run.result()).result == [None]


async def test_each_item_has_its_own_address_and_its_own_id(vendor):
    block = {"id": "people", "for_each": ["ann", "bo"], "max_parallel": 1, "steps": [ORDER, AFTER_ORDER]}
    run = await vendor.start(block | RESULT, result="${people}")
    await until(run, "callback_awaited")

    for wrong in (
        "people.shipped",
        "people[2].shipped",
        "people[0].shiped",
        "people[0].shipped[0]",
        "\0",
        "",
    ):
        assert await refused(run.send(wrong, ONE)) == "UNKNOWN_STEP"
    assert await refused(run.send("people[0].order", ONE)) == "NOT_A_RECEIVE"
    await run.send("people[1].shipped", OTHER)
    await vendor.call_back(ONE)

    assert (await run.result()).result == [ONE, OTHER]
    assert len(set(vendor.addresses)) == 2


async def test_a_value_is_kept_until_there_is_a_worker_and_only_the_right_people_send_it(idle):
    desk, run = idle.desk, await idle.start(SHIPPED, **RESULT)
    await desk.hire()

    async def send(who, value):
        return await desk.post(who, f"/v1/runs/{run.id}/send", {"step": "shipped", "value": value})

    assert [refusal(await send(who, ONE))[0] for who in (None, "outsider")] == [401, 404]
    assert refusal(await send("requester", {})) == (422, "INVALID_VALUE")
    assert refusal(await send("requester", {"parcel": 1})) == (422, "INVALID_VALUE")
    assert [(await send("requester", ONE)).json()["outcome"] for _ in "12"] == ["accepted", "repeat"]
    assert refusal(await send("root", OTHER)) == (409, "CONFLICT")
    await idle.work()

    assert (await run.result()).result == ONE
    assert (await asyncio.to_thread(pruning.prune, desk.store, float("inf"))).runs == 1


async def test_a_misfit_that_came_before_the_plan_is_dropped_and_the_step_waits_on(model, idle):
    model.add({"steps": [SHIPPED], **RESULT})
    run = await Client(idle.desk.session, idle.desk.tools).start("Wait for the laptop")
    await run.send("shipped", 7)
    await idle.work()

    await until(run, "callback_awaited")
    assert (await run.status()).step("shipped").failed_attempts[0].code == "INVALID_VALUE"
    await run.send("shipped", ONE)
    assert (await run.result()).result == ONE


@pytest.mark.slow
async def test_a_value_is_too_late_after_the_timeout_until_a_person_retries_the_step(vendor):
    run = await vendor.start(ORDER, AFTER_ORDER | {"timeout": "6s"}, on_failure="pause", **RESULT)
    assert (await run.wait()).step("shipped").error.code == "RECEIVE_TIMEOUT"

    assert refusal(await vendor.call_back(ONE)) == (410, "TOO_LATE")
    await run.resolve("shipped", "retry")
    assert (await vendor.call_back(ONE)).status_code == 202
    assert (await run.result()).result == ONE


async def test_a_value_is_too_late_for_a_step_that_was_skipped(vendor):
    run = await vendor.start(SHIPPED | {"when": "1 > 2"}, {"id": "last", "receive": "The end"})
    await until(run, "callback_awaited")

    assert await refused(run.send("shipped", ONE)) == "TOO_LATE"
    await run.send("last")
    await run.result()
    assert await refused(run.send("shipped", ONE)) == "TOO_LATE"


@pytest.mark.parametrize("when", ["before the retry", "before its plan", "while it waits"])
async def test_a_retry_takes_over_the_address_of_a_write_that_stands(vendor, when):
    failed = await vendor.start(ORDER, CHECK, SHIPPED | {"after": ["check"]}, on_failure="continue", **RESULT)
    assert (await failed.result()).standing == ["order"]
    vendor.broken = False

    if when == "before the retry":
        assert (await vendor.call_back(ONE)).status_code == 202
    retry = await failed.retry()
    if when == "while it waits":
        await until(retry, "callback_awaited")
    if when != "before the retry":
        assert (await vendor.call_back(ONE)).status_code == 202

    assert (await retry.result()).result == ONE
    assert len(vendor.addresses) == 1
    assert await refused(failed.send("shipped", ONE)) == "ALREADY_RETRIED"


async def test_the_address_and_value_of_a_compensated_write_die_with_it(vendor):
    failed = await vendor.start(ORDER, SHIPPED, CHECK | {"after": ["order", "shipped"]}, **RESULT)
    await until(failed, "step_done", "order")
    await vendor.call_back(ONE)
    assert (await failed.result()).standing == []
    vendor.broken = False

    retry = await failed.retry()
    await until(retry, "step_done", "order")

    assert refusal(await vendor.call_back(ONE, order=0)) == (404, "NOT_FOUND")
    assert (await vendor.call_back(OTHER, order=1)).status_code == 202
    assert (await retry.result()).result == OTHER


@pytest.mark.parametrize("on_failure", ["continue", "compensate"])
async def test_a_value_sent_by_hand_moves_on_only_if_nothing_was_compensated(vendor, on_failure):
    steps = step("order", "order", {"notify": "nobody"}), CHECK, SHIPPED | {"after": ["check"]}
    failed = await vendor.start(*steps, on_failure=on_failure, **RESULT)
    await failed.result()
    await failed.send("shipped", ONE)
    vendor.broken = False

    retry = await failed.retry()
    if on_failure == "compensate":
        await retry.send("shipped", OTHER)

    assert (await retry.result()).result == (ONE if on_failure == "continue" else OTHER)


async def test_a_plan_that_needs_an_address_makes_no_write_without_one(idle):
    await idle.desk.work()
    first = step("first", "order", {"notify": "nobody"})

    view = await (await idle.start(first, ORDER | {"after": ["first"]}, AFTER_ORDER)).result()

    assert (view.error.code, idle.addresses) == ("NO_CALLBACK_URL", [])
    assert "SAGAPLAN_CALLBACK_URL" in view.error.message


async def test_a_full_buffer_refuses_early_values_but_not_one_that_is_waited_for(vendor, monkeypatch):
    monkeypatch.setattr(limits, "BUFFERED_VALUES", 1)
    later = [{"id": name, "receive": "More", "after": ["shipped"]} for name in ("second", "third")]
    run = await vendor.start(SHIPPED, *later)
    await until(run, "callback_awaited")

    await run.send("second")
    assert await refused(run.send("third")) == "BUFFER_FULL"
    await run.send("shipped", ONE)
    await until(run, "callback_awaited", "third")
    await run.send("third")
    assert (await run.result()).status == "completed"


async def test_the_last_look_closes_the_step_before_its_failure_is_recorded(idle):
    run = await idle.start(SHIPPED, ECHO)

    assert await idle.desk.store.write(callbacks.look, run.id, "shipped", 1.0) is None
    assert await refused(run.send("shipped", ONE)) == "TOO_LATE"


@pytest.mark.slow
async def test_a_sender_is_told_to_try_again_while_temporal_is_down(settings, tools):
    with TemporalServer() as server:
        own = settings.model_copy(update={"temporal_address": server.address})
        async with await Client.connect(tools, settings=own) as client:
            run = await client.start(Plan.model_validate({"steps": [SHIPPED]}))
            server.kill()
            assert await refused(run.send("shipped", ONE)) == "TEMPORAL_UNREACHABLE"
            await asyncio.to_thread(server.start)
            assert (await run.send("shipped", ONE)).outcome == "repeat"
