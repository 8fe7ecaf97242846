"""Today's code opens each database that a release made, reads the same from it, and goes on with it."""

import re
from collections import Counter
from pathlib import Path
from uuid import uuid4

import pytest

from sagaplan import Client, Plan, SagaplanError, Worker
from tests.released.commands import command
from tests.released.comparing import differences
from tests.released.databases import dumps, reading
from tests.released.databases.filling import QUEUE, start
from tests.released.old.shop import toolbox
from tests.support.world import World, call, chain

RELEASES = sorted(Path(__file__).parent.glob("format*/databases"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.parent.name)
def released(request, settings, database_url, monkeypatch):
    """Point the environment at a copy of a released database, and give the notes that were kept beside it."""
    content, notes = dumps.load(request.param, dumps.kind_of(database_url))
    dumps.restore(database_url, content)
    monkeypatch.setenv("SAGAPLAN_DATABASE_URL", database_url)
    return notes


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
async def client(released, world):
    tools = toolbox(QUEUE, world)
    async with await Client.connect(tools) as connected, Worker(tools, grace=0):
        yield connected


@pytest.fixture
def new_id():
    """The world must know a retry's id beforehand, and the tests' one Temporal takes an id only once."""
    return f"retry-{uuid4().hex[:8]}"


def steps(world, what):
    return Counter(act.step for act in world.acts(what=what))


async def test_runs_read_as_they_did(released):
    assert list(differences(released["read"]["runs"], await reading.runs(released["names"]))) == []


def test_tokens_and_metrics_are_as_they_were(released, tmp_path):
    today = reading.api(tmp_path, released["secrets"])

    assert list(differences(released["read"]["api"], today)) == []
    assert {name for name, caller in today["callers"].items() if caller["status"] != 200} == {
        "gone",
        "nobody",
    }


def test_the_knowledge_index_answers_without_its_files_and_takes_more(released, tmp_path):
    assert list(differences(released["read"]["knowledge"], reading.knowledge(tmp_path))) == []

    (tmp_path / "valve.txt").write_text("The valve of EQ-0001 sticks.")
    command(tmp_path, "knowledge", "add", "valve.txt")

    hits = command(tmp_path, "knowledge", "search", "EQ-0001")
    assert {hit["source"] for hit in hits} == {"pump.md", "valve.txt"}


async def test_a_retry_repeats_only_the_compensated_write_and_under_a_new_key(
    released, client, world, new_id
):
    world.release(new_id)

    view = await (await client.run("standing").retry(id=new_id)).result()

    assert (view.status, view.standing) == ("completed", ["sent", "first"])
    assert steps(world, "effect") == {"first": 1}
    assert world.acts(what="effect")[0].key not in {act["key"] for act in released["acts"]}


async def test_a_retry_finishes_a_for_each_and_reads_the_kept_file(client, world, new_id):
    world.release(new_id)

    run = await client.run("half-done-again").retry(id=new_id)
    (request,) = (await run.wait()).approvals
    await run.approve(request.request, by="dana")
    view = await run.result()

    assert (view.status, view.step("posts").result) == ("completed", [1, 2, 3, 4])
    assert request.args["cents"] == view.step("file").result["size"]
    assert steps(world, "effect") == {"posts[2]": 1, "posts[3]": 1, "pay": 1}
    assert steps(world, "prepare") == {}


async def test_a_cancelled_retry_compensates_the_kept_writes_under_their_keys(
    released, client, world, new_id
):
    world.release(new_id)
    kept = {act["step"]: act for act in released["acts"] if act["run"] == "half-done"}

    run = await client.run("half-done-again").retry(id=new_id)
    await run.wait()
    await run.cancel(by="dana")
    view = await run.result()

    assert (view.status, view.standing) == ("cancelled", [])
    assert steps(world, "undo") == dict.fromkeys([*kept, "posts[2]", "posts[3]"], 1)
    undone = {act.step: act for act in world.acts(what="undo")}
    assert {step: undone[step].key for step in kept} == {step: act["key"] for step, act in kept.items()}
    assert undone["bill"].data == {"result": ["invoice for bill", 2030]}
    assert undone["limit"].data == kept["limit"]["data"]


async def test_an_outcome_in_doubt_blocks_a_retry_until_it_is_resolved(client, world, new_id):
    old = client.run("terminated")
    with pytest.raises(SagaplanError) as refused:
        await old.retry(id=new_id)
    assert refused.value.code == "OUTCOME_UNKNOWN"

    await old.resolve("slow", "done", result="found in the books", by="dana")
    view = await (await old.retry(id=new_id)).result()

    assert view.status == "completed"
    assert steps(world, "effect") == {"sent": 1}


async def test_a_new_run_works(client, world):
    plan = Plan(steps=chain(call("pages", "pages"), call("first", "charge"), call("check", "verify")))

    view = await (await client.start(plan, follows="completed")).result()

    assert (view.status, view.standing) == ("failed", [])
    assert steps(world, "effect") == steps(world, "undo") == {"first": 1}
    assert (await client.runs())[0].id == view.id


async def test_a_used_id_gives_the_existing_run_only_for_the_same_input(released, client, world):
    starts = dict(released["starts"])
    refused = {"pruned": starts.pop("pruned"), "completed": starts["compensated"]}

    for name, noted in starts.items():
        view = await (await start(client, name, noted)).status()
        then = released["read"]["runs"]["runs"][name]["status"]
        assert list(differences(then, view.model_dump(mode="json"))) == []
    for name, noted in refused.items():
        with pytest.raises(SagaplanError) as error:
            await start(client, name, noted)
        assert error.value.code == "RUN_ID_TAKEN"

    assert world.acts() == []


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.parent.name)
@pytest.mark.parametrize("kind", dumps.FILES)
def test_no_dump_names_the_machine_that_recorded_it(folder, kind):
    content, notes = dumps.load(folder, kind)

    assert not re.findall(
        rb"\d@[a-z][\w.-]+|\w\.py\b|/(?:tmp|home|root|Users)/", content + str(notes).encode()
    )
