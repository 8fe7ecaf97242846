"""The release leaves runs waiting and stops. Today's code takes them over, and repeats and loses nothing.

`old/leave_runs.py` starts the runs. Each test here takes one of them to its end.
"""

import asyncio
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest
import pytest_asyncio
from temporalio.client import Client as Temporal

from sagaplan import Client, Worker
from sagaplan.testing import ScriptedModel
from tests.released.comparing import differences
from tests.released.old.shop import packing_queue, toolbox
from tests.released.unpacking import run_released, unpack
from tests.support.rig import PATIENCE_SECONDS
from tests.support.world import World

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]

EARLY = ["early_bill", "early_limit", "early_parcel"]
LATE = ["late_bill", "late_limit", "late_parcel"]
PAYMENTS = ["pay[0]", "pay[1]", "pay[2]", "pay[3]"]
POSTS = ["posts[0]", "posts[1]", "posts[2]"]


@dataclass
class Upgrade:
    queue: str
    world: World
    left: dict
    """What the release wrote down as it stopped."""
    found: dict
    """How today's code read each run before it started a worker."""
    client: Client
    temporal: Temporal
    model: ScriptedModel

    def run(self, name):
        return self.client.run(self.left["runs"][name]["id"])

    def request(self, name):
        """The one request that the release showed as open."""
        (request,) = self.left["runs"][name]["approvals"] + self.left["runs"][name]["questions"]
        return request["request"]

    def acts(self, name, what):
        """What the world saw of a run, and of the run that it retries."""
        view = self.left["runs"][name]
        return [act for act in self.world.acts(what=what) if act.run in (view["id"], view["retry_of"])]

    def act(self, name, what, step):
        (act,) = [act for act in self.acts(name, what) if act.step == step]
        return act

    async def ends(self, name, status, *, before=(), after=(), undone=()):
        """Check that the run ends so, and that the world saw exactly these writes and compensations.

        The release made the writes of `before`, and today's code those of `after`.
        """
        with suppress(TimeoutError):
            await asyncio.wait_for(self.run(name).result(), PATIENCE_SECONDS)
        view = await self.run(name).status()
        assert view.status == status, (view.error, view.attention, view.notes)
        effects, undos = self.acts(name, "effect"), self.acts(name, "undo")
        assert sorted(act.step for act in effects if act.pid == self.left["pid"]) == sorted(before)
        assert sorted(act.step for act in effects if act.pid == os.getpid()) == sorted(after)
        assert sorted(act.step for act in undos) == sorted(undone)
        assert {(act.step, act.key) for act in undos} <= {(act.step, act.key) for act in effects}
        numbers = [event.number async for event in self.run(name).events()]
        assert numbers == list(range(1, view.last_event + 1))
        return view


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    unpack(folder)
    return folder


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["sqlite", "postgres"])
async def taken_over(request, release, temporal_address, tmp_path_factory):
    folder, queue = tmp_path_factory.mktemp("world"), f"upgrade-{uuid4().hex[:8]}"
    url = f"sqlite:///{folder / 'store.db'}"
    if request.param == "postgres":
        server = request.getfixturevalue("postgres")
        server.start()
        url = server.new_database()
    with pytest.MonkeyPatch.context() as patch, ScriptedModel() as model:
        for name, value in (model.env | {"TEMPORAL_ADDRESS": temporal_address}).items():
            patch.setenv(name, value)
        patch.setenv("SAGAPLAN_DATABASE_URL", url)
        run_released(release, "leave_runs", queue, str(folder))
        left = json.loads((folder / "left.json").read_text())
        assert Path(left["package"]) == release / "sagaplan" / "__init__.py"
        assert [file for file in left["modules"] if not Path(file).is_relative_to(release)] == []

        world = World(folder)
        tools = toolbox(queue, world)
        async with await Client.connect(tools) as client:
            found = {
                name: (await client.run(view["id"]).status()).model_dump(mode="json")
                for name, view in left["runs"].items()
            }
            async with Worker(tools, grace=0):
                yield Upgrade(
                    queue, world, left, found, client, await Temporal.connect(temporal_address), model
                )


@pytest.fixture
def upgrade(taken_over, monkeypatch):
    """Each test starts with a clean environment, and a worker may read the model's settings late."""
    for name, value in taken_over.model.env.items():
        monkeypatch.setenv(name, value)
    return taken_over


async def test_open_runs_read_as_the_release_left_them(upgrade):
    # The notes are about the workers that poll at the moment, and their wording is free to change.
    left = {
        name: {**view, "notes": upgrade.found[name]["notes"]} for name, view in upgrade.left["runs"].items()
    }

    assert list(differences(left, upgrade.found)) == []


async def test_an_approved_run_calls_the_remaining_tools_as_the_release_did(upgrade):
    await upgrade.run("approved").approve(upgrade.request("approved"), by="dana")

    await upgrade.ends("approved", "completed", before=EARLY, after=["pay", *LATE])
    for tool in ("bill", "parcel"):
        early, late = (upgrade.act("approved", "effect", f"{when}_{tool}") for when in ("early", "late"))
        assert early.data == late.data
    assert [act.step for act in upgrade.acts("approved", "prepare")] == ["early_limit", "late_limit"]


async def test_a_rejected_run_compensates_with_what_the_release_stored(upgrade):
    await upgrade.run("rejected").reject(upgrade.request("rejected"), by="dana")

    view = await upgrade.ends("rejected", "failed", before=EARLY, undone=EARLY)
    assert (view.error.code, view.standing) == ("REJECTED", [])
    assert [(act.step, act.data) for act in upgrade.acts("rejected", "undo")] == [
        ("early_parcel", {"queue": packing_queue(upgrade.queue)}),
        ("early_limit", upgrade.act("rejected", "prepare", "early_limit").data),
        ("early_bill", {"result": ["invoice for early_bill", 2030]}),
    ]


async def test_gated_calls_run_with_the_arguments_and_the_preview_that_the_release_showed(upgrade):
    requests = [request["request"] for request in upgrade.left["runs"]["gated"]["approvals"]]

    await upgrade.run("gated").approve(requests, by="dana")

    await upgrade.ends("gated", "completed", after=["gated_bill", "gated_limit", "gated_parcel"])
    assert {act.step: act.data for act in upgrade.acts("gated", "effect")} == {
        "gated_bill": {"given": ["1 A-1", "USD", "2030-01-31", "10%", None]},
        "gated_limit": upgrade.act("gated", "prepare", "gated_limit").data,
        "gated_parcel": {"queue": packing_queue(upgrade.queue)},
    }


async def test_a_run_that_continued_as_new_finishes_its_for_each(upgrade):
    await upgrade.run("continued-approved").approve("pay", by="dana")

    view = await upgrade.ends(
        "continued-approved", "completed", before=EARLY + PAYMENTS[:2], after=[*PAYMENTS[2:], "last"]
    )
    assert view.step("pay").result == [f"receipt for {item}" for item in PAYMENTS]


async def test_a_run_that_continued_as_new_is_cancelled_and_compensated(upgrade):
    await upgrade.run("continued-cancelled").cancel(by="dana")

    made = EARLY + PAYMENTS[:2]
    assert (await upgrade.ends("continued-cancelled", "cancelled", before=made, undone=made)).standing == []


async def test_an_edit_and_its_vote_count_towards_the_quorum(upgrade):
    run, request = upgrade.run("quorum"), upgrade.request("quorum")

    assert (await run.approve(request, by="Ana", roles=["finance"])).outcome == "repeat"
    assert (await run.approve(request, by="bo", roles=["finance"])).outcome == "accepted"

    await upgrade.ends("quorum", "completed", before=["first"], after=["move"])
    assert upgrade.act("quorum", "effect", "move").data == {"cents": 500, "currency": "EUR"}


async def test_a_question_is_answered(upgrade):
    await upgrade.run("asked").answer(upgrade.request("asked"), 40, by="dana")

    await upgrade.ends("asked", "completed", before=["first"], after=["last"])
    assert upgrade.act("asked", "begin", "last").data["cents"] == 40


async def test_a_plan_under_review_is_approved(upgrade):
    await upgrade.run("reviewed").approve(upgrade.request("reviewed"), by="dana")

    await upgrade.ends("reviewed", "completed", after=["first"])


async def test_a_sleeping_run_is_cancelled(upgrade):
    await upgrade.run("sleeping").cancel(by="dana")

    await upgrade.ends("sleeping", "cancelled", before=["first"], undone=["first"])


async def test_a_paused_step_is_tried_again(upgrade):
    upgrade.world.release(upgrade.run("paused").id)

    await upgrade.run("paused").resolve("check", "retry", by="dana")

    await upgrade.ends("paused", "completed", before=["first"], after=["last"])


async def test_a_failed_compensation_is_tried_again_and_the_rollback_goes_on(upgrade):
    await upgrade.run("stuck").resolve("second", "retry", by="dana")

    view = await upgrade.ends("stuck", "failed", before=["first", "second"], undone=["first", "second"])
    assert view.standing == []


async def test_an_unknown_write_is_resolved_by_a_signal_and_not_repeated(upgrade):
    workflow = upgrade.temporal.get_workflow_handle(upgrade.run("unknown-done").id)

    await workflow.signal("resolve", {"step": "sent", "action": "done", "by": "dana", "result": "found"})

    view = await upgrade.ends("unknown-done", "completed", before=["first", "sent"], after=["last"])
    assert view.step("sent").result == "found"


async def test_an_unknown_write_is_abandoned_and_the_rest_is_compensated(upgrade):
    await upgrade.run("unknown-abandoned").resolve("sent", "abandon", by="dana")

    view = await upgrade.ends("unknown-abandoned", "failed", before=["first", "sent"], undone=["first"])
    assert view.standing == ["sent"]


async def test_a_revised_plan_is_approved_and_the_model_answers(upgrade):
    upgrade.model.add({"action": "respond", "answer": "Paid.", "citations": ["first", "pay"]})

    await upgrade.run("revised-approved").approve(upgrade.request("revised-approved"), by="dana")

    view = await upgrade.ends("revised-approved", "completed", before=["first", "second"], after=["pay"])
    assert (view.result["answer"], view.usage.model_calls) == ("Paid.", 3)
    assert len(await upgrade.run("revised-approved").revisions()) == 2


async def test_a_revised_plan_is_rejected_and_both_revisions_are_compensated(upgrade):
    await upgrade.run("revised-rejected").reject(upgrade.request("revised-rejected"), by="dana")

    await upgrade.ends("revised-rejected", "failed", before=["first", "second"], undone=["first", "second"])
    assert [act.step for act in upgrade.acts("revised-rejected", "undo")] == ["second", "first"]


async def test_a_retry_finishes_without_repeating_its_kept_writes(upgrade):
    await upgrade.run("retry-approved").approve(upgrade.request("retry-approved"), by="dana")

    await upgrade.ends("retry-approved", "completed", before=EARLY + POSTS, after=["pay"])


async def test_a_cancelled_retry_compensates_its_kept_writes(upgrade):
    await upgrade.run("retry-cancelled").cancel(by="dana")

    view = await upgrade.ends("retry-cancelled", "cancelled", before=EARLY + POSTS, undone=EARLY + POSTS)
    assert view.standing == []


async def test_what_temporal_kept_for_the_next_worker_is_carried_out(upgrade):
    await upgrade.ends("queued", "completed", after=["first"])
    await upgrade.ends("decided", "completed", before=["first"], after=["pay"])
    await upgrade.ends("scheduled", "completed", before=["first"], after=["parcel", "last"])
