"""A run and its retries are one saga: what a revision, a reflection or a person settled still holds."""

import pytest

from tests.runs.hotel import call
from tests.support.fixtures import until

GIVE_UP = {"action": "give_up", "reason": "There is no other way."}
CONTINUE = {"action": "continue"}


def revision(*steps):
    return {"action": "replan", "steps": steps, "result": "done"}


async def retried(run):
    return await (await run.retry()).result()


async def test_a_revision_s_write_waits_for_an_earlier_step_though_no_edge_joins_them(start, hotel, model):
    model.add(revision(call("mail", "notice")))
    hotel.down.add("notice")
    run = await start([call("look", "survey", reflect=True), {"id": "q", "ask": "Ready?"}])
    assert (await run.result()).error.step == "notice"
    hotel.mend()

    again = await run.retry()
    assert (len((await again.wait()).questions), hotel.effects) == (1, [])
    await again.answer("q", "yes")
    assert ((await again.result()).status, hotel.effects) == ("completed", ["mail notice#1"])


async def test_a_step_that_a_revision_replaced_does_not_run_again(start, hotel, model):
    model.add(revision(call("mail", "post")), GIVE_UP)
    hotel.down |= {"courier", "post"}
    run = await start([call("mail", "courier")], on_failure="replan")
    await run.result()
    hotel.mend()

    assert ((await retried(run)).status, hotel.effects) == ("completed", ["mail post#1"])


@pytest.mark.parametrize(("ruling", "effects"), [(CONTINUE, ["mail offer#1"]), (GIVE_UP, [])])
async def test_a_reflection_that_was_never_made_is_made_by_the_retry(start, hotel, model, ruling, effects):
    run = await start([call("mail", "survey", reflect=True), call("mail", "offer", after="survey")])
    assert ((await run.result()).error.code, hotel.effects) == ("MODEL_ERROR", ["mail survey#1"])
    hotel.mend()
    model.add(ruling)

    await retried(run)
    assert hotel.effects == effects
    assert "survey#1" in model.prompt()


async def test_a_reflection_that_was_made_is_not_made_again(start, hotel, model):
    model.add(CONTINUE)
    hotel.down.add("offer")
    run = await start([call("look", "survey", reflect=True), call("mail", "offer", after="survey")])
    assert (await until(run, "plan_confirmed")).data == {"steps": ["survey"]}
    await run.result()
    hotel.mend()

    assert (await retried(run)).status == "completed"
    assert (hotel.effects, len(model.requests)) == (["mail offer#1"], 1)


async def test_a_failed_step_runs_again_if_the_revision_was_made_for_something_else(start, hotel, model):
    model.add(revision(call("mail", "extra")))
    hotel.down.add("invoice")
    steps = [call("mail", "invoice"), {"id": "q", "ask": "Ready?", "reflect": True}]
    run = await start(steps, on_failure="continue")
    await run.wait()
    await run.answer("q", "yes")
    assert ((await run.result()).status, hotel.effects) == ("failed", ["mail extra#1"])
    hotel.mend()

    assert ((await retried(run)).status, hotel.effects) == ("completed", ["mail invoice#1"])


async def test_a_kept_write_can_be_used_by_a_revision_after_the_step_before_it_has_failed(
    start, hotel, model
):
    model.add(GIVE_UP, revision(call("mail", "summary", "${letter}")))
    hotel.down.add("last")
    steps = [call("book", "room"), call("mail", "letter", after="room"), call("look", "last", after="letter")]
    run = await start(steps, on_failure="replan")
    await run.result()
    hotel.mend()
    hotel.down.add("room")

    outcome = await retried(run)
    assert (outcome.status, hotel.effects) == ("completed", ["mail summary#1 using letter#1"])


async def test_a_revision_that_writes_a_for_each_again_leaves_out_its_kept_items(start, hotel, model):
    def each(**more):
        return call("mail", "${item}", id="each", for_each=["ana", "bo", "cy"], **more)

    model.add(GIVE_UP, revision(each()))
    hotel.down.add("cy")
    run = await start(
        [call("book", "room"), each(after="room")], plan={"max_parallel": 1}, on_failure="replan"
    )
    assert (await run.result()).standing == ["each[0]", "each[1]"]
    hotel.mend()
    hotel.down.add("room")

    assert ((await retried(run)).status, hotel.effects) == ("completed", ["mail cy#1"])


async def test_no_result_is_kept_that_rests_on_a_compensated_write_by_way_of_a_kept_one(start, hotel):
    hotel.down.add("last")
    steps = [
        call("book", "room"),
        call("mail", "letter", after="room"),
        call("look", "near", after="letter"),
        call("look", "far", "${near}"),
        call("look", "apart"),
        call("look", "last", after=["far", "apart"]),
    ]
    run = await start(steps)
    await run.result()
    hotel.mend()

    assert ((await retried(run)).status, hotel.effects) == ("completed", ["book room#2"])
    assert [hotel.attempts[name] for name in ("letter", "near", "far", "apart")] == [1, 2, 2, 1]


@pytest.mark.parametrize(
    ("reply", "status", "effects"),
    [
        (revision(call("mail", "key", "room#2")), "completed", ["book room#2", "mail key#1 using room#2"]),
        (GIVE_UP, "failed", ["book room#2", "unbook room#2"]),
        ({"action": "respond", "answer": "It is sent."}, "failed", ["book room#2", "unbook room#2"]),
    ],
)
async def test_a_revision_that_may_have_copied_a_compensated_result_is_written_again(
    start, hotel, model, reply, status, effects
):
    model.add(revision(call("mail", "key", "room#1")), GIVE_UP, reply)
    hotel.down |= {"door", "key"}
    run = await start([call("book", "room"), call("look", "door", after="room")], on_failure="replan")
    await run.result()
    assert hotel.effects == ["book room#1", "unbook room#1"]
    hotel.mend()

    again = await run.retry()
    assert ((await again.result()).status, hotel.effects) == (status, effects)
    assert "room#2" in model.prompt()
    reasons = [event.data.get("reason") async for event in again.events() if event.type == "plan_accepted"]
    assert reasons == ([None, "outdated"] if status == "completed" else [None])


async def test_a_write_of_an_earlier_run_is_not_repeated_by_a_revision_its_fallback_or_a_later_retry(
    start, hotel, model
):
    # Its name comes from a new read, so the repeat shows only when it is about to run.
    again = call("mail", "${who}", id="again", fallback={"tool": "book"})
    model.add(GIVE_UP, revision(call("look", "ana", id="who"), again))
    model.otherwise = GIVE_UP
    hotel.down.add("last")
    run = await start([call("mail", "ana"), call("look", "last", after="ana")], on_failure="replan")
    await run.result()
    for _ in range(2):
        run = await run.retry()
        error = (await run.result()).error
        assert (error.code, error.step, hotel.effects) == ("REPEATED_ACTION", "again", ["mail ana#1"])


async def test_an_abandoned_compensation_is_tried_afresh_by_each_retry(start, hotel):
    hotel.down.add("last")
    hotel.stuck.add("room")
    run = await start([call("book", "room"), call("look", "last", after="room")])
    for still_stuck in ({"room"}, set()):
        assert (await run.wait()).attention == ["room"]
        await run.resolve("room", "abandon")
        assert (await run.result()).standing == ["room"]
        hotel.stuck = still_stuck
        run = await run.retry()

    assert ((await run.result()).standing, hotel.effects) == ([], ["book room#1", "unbook room#1"])


async def test_a_write_done_by_hand_is_kept_and_never_compensated(start, hotel):
    hotel.down |= {"room", "last"}
    steps = [call("book", "room"), call("book", "taxi", "${room}"), call("look", "last", after="taxi")]
    run = await start(steps, on_failure="pause")
    await run.wait()
    await run.resolve("room", "done", result="by phone")
    for taxi in ("taxi#1", "taxi#2"):
        run = run if taxi == "taxi#1" else await run.retry()
        await until(run, "attention_needed", "last")
        await run.cancel()
        assert (await run.result()).standing == ["room"]
        assert hotel.effects == [f"book {taxi} using by phone", f"unbook {taxi}"]
        hotel.effects.clear()
    assert hotel.attempts["room"] == 1


async def test_a_retry_does_not_complete_while_a_step_behind_a_kept_write_has_not_run(start, hotel):
    hotel.down.add("parcel")
    steps = [call("book", "room"), call("mail", "bill", after="room"), call("mail", "parcel", after="bill")]
    run = await start(steps, on_failure="pause")
    await run.wait()
    await run.cancel()
    await run.result()
    hotel.mend()
    hotel.down.add("room")

    run = await run.retry()
    await run.wait()
    await run.resolve("room", "abandon")
    assert ((await run.result()).status, hotel.effects) == ("failed", [])
    hotel.mend()
    assert ((await retried(run)).status, hotel.effects) == ("completed", ["book room#2", "mail parcel#1"])


async def test_a_kept_block_does_not_hand_on_a_value_that_was_undone_and_its_writes_still_stay(start, hotel):
    kept = {
        "id": "kept",
        "keep": True,
        "steps": [call("book", "spa"), call("look", "see")],
        "result": "${room}",
    }
    hotel.down.add("bill")
    run = await start([call("book", "room"), kept, call("book", "bill", "${kept}")])
    await run.result()
    hotel.mend()
    hotel.down.add("see")
    again = await run.retry()
    assert ((await again.result()).standing, hotel.effects) == (
        ["kept.spa"],
        ["book room#2", "unbook room#2"],
    )
    hotel.mend()

    assert (await retried(again)).status == "completed"
    assert hotel.effects == ["book room#3", "book bill#1 using room#3"]


async def test_the_failed_items_of_a_list_that_was_undone_are_not_handed_on(start, hotel):
    letters = call("mail", "${item}", id="letters", for_each="${rooms}", on_item_failure="skip")
    rooms = call("book", "room", id="rooms", for_each=[1, 2], max_parallel=1)
    hotel.down |= {"room#2", "sorry"}
    run = await start([rooms, letters, call("mail", "sorry", "${failures(letters)[0].item}")])
    await run.result()
    hotel.mend()

    outcome = await retried(run)

    assert (outcome.error.code, outcome.error.step) == ("PRECONDITION", "letters")
    assert not any(effect.startswith("mail") for effect in hotel.effects)


@pytest.mark.parametrize(
    ("first", "status"), [('${room} == "room#1"', "failed"), ("${room} != null", "completed")]
)
async def test_no_retry_takes_the_other_branch_while_a_write_of_the_first_stands(start, hotel, first, status):
    other = first.replace("==", "!=") if "==" in first else first.replace("!=", "==")
    branches = [call("mail", "card", when=first), call("mail", "invoice", when=other)]
    hotel.down.add("last")
    run = await start([call("book", "room"), *branches, call("look", "last", "${invoice ?? card}")])
    await run.result()
    hotel.mend()

    again = await run.retry()
    assert (await again.result()).status == status
    if status == "failed":
        assert "'card'" in (await retried(again)).error.message
    assert not any(effect.startswith("mail") for effect in hotel.effects)
