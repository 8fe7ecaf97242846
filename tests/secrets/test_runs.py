"""Keys, and the guards that keep a secret with its run and its parameter."""

import stat

import pytest
from pydantic import SecretStr

from sagaplan import Client, Plan, SagaplanError, Worker
from sagaplan.plan.sealed import MASK, is_sealed
from sagaplan.settings import Settings
from sagaplan.store import runs
from tests.support.fixtures import step, until

OLD, NEW = "o" * 32, "n" * 32
INPUTS = {"key": {"type": "string", "secret": True}}
USE = Plan(inputs=INPUTS, steps=[step("use", "use", {"key": "${inputs.key}"})])
SET = step("set", "set_password", {"user": "ada", "password": "${inputs.key}"})
GIVEN = {"key": "hunter-22"}


@pytest.fixture
def keyed(settings, tmp_path):
    """Settings for a store that is not the embedded default, with these keys."""
    return lambda *keys: Settings.load(
        database_url=f"sqlite:///{tmp_path / 'a.db'}", secret_key=",".join(keys) or None
    )


async def stored_inputs(client, run):
    return (await client._session.store.read(runs.get, run.id)).inputs


async def test_the_embedded_default_makes_a_private_key_file_when_it_needs_one(settings, world, start):
    await (await start([step("echo", "echo")])).result()
    assert not (settings.home / "secret.key").exists()
    await (await start(USE, inputs=GIVEN)).result()
    assert stat.S_IMODE((settings.home / "secret.key").stat().st_mode) == 0o600
    assert world.seen[-1] == ("use", "hunter-22")


async def test_a_sealed_secret_opens_in_no_other_run(world, start, client):
    sealed = (
        await stored_inputs(
            client, await start(Plan(inputs=INPUTS, steps=[step("a", "issue")]), inputs=GIVEN)
        )
    )["key"]
    with pytest.raises(SagaplanError, match="secret of another run"):
        await start(USE, inputs={"key": sealed})
    # This run has a secret of its own, under the same key.
    steps = [
        step("a", "issue"),
        step("b", "echo", {"value": 1}),
        step("use", "use", {"key": "${c}"}, after="a"),
    ]
    run = await start([*steps, {"id": "c", "ask": "Which key?"}])
    await until(run, "answer_requested")
    await until(run, "step_done", "b")
    await run.answer("c", sealed)
    assert "secret of another run" in (await run.result()).error.message
    assert world.seen == [("echo", 1)]


@pytest.mark.parametrize(
    "call",
    [("echo", {"value": "${made}"}), ("use", {"key": "Bearer ${made.key}"}), ("use", {"key": "${stars}"})],
)
async def test_what_the_check_cannot_see_is_refused_at_the_call(world, start, call):
    steps = [
        step("made", "untyped"),
        step("stars", "echo", {"value": MASK}),
        step("call", *call, after="stars"),
    ]
    assert (await (await start(steps)).result()).error.code == "SECRET_MISUSED"
    assert world.seen == [("echo", MASK)]


@pytest.mark.slow
async def test_a_wrong_key_pauses_a_compensation_and_a_rotation_loses_nothing(keyed, tools, world):
    plan = Plan(inputs=INPUTS, steps=[SET, {"id": "wait", "ask": "Go on?", "after": "set"}])
    async with await Client.connect(tools, settings=keyed(OLD)) as client:
        run = await client.start(plan, inputs=GIVEN)
        async with Worker(tools, grace=0, settings=keyed(NEW, OLD)):
            await until(run, "approval_requested")
            await run.approve("set")
            await until(run, "answer_requested")
        async with Worker(tools, grace=0, settings=keyed(NEW)):
            await run.cancel()
            assert (await until(run, "attention_needed")).data["error"]["code"] == "SECRET_KEY"
            assert world.password == "hunter-22"
        async with Worker(tools, grace=0, settings=keyed(NEW, OLD)):
            await run.resolve("set", "retry")
            assert (await run.result()).standing == []
    assert world.password == "0ld-passw0rd"
    async with await Client.connect(tools, settings=keyed(NEW, OLD)) as client:
        assert (await client.start(plan, inputs=GIVEN, id=run.id)).id == run.id


async def test_with_no_key_a_call_fails_before_it_runs_and_plain_text_still_works(keyed, tools, world):
    async with await Client.connect(tools, settings=keyed(OLD)) as client:
        sealed = await client.start(USE, inputs=GIVEN)
    async with (
        await Client.connect(tools, settings=keyed()) as client,
        Worker(tools, grace=0, settings=keyed()),
    ):
        with pytest.raises(SagaplanError, match="SAGAPLAN_SECRET_KEY"):
            await client.start(USE, inputs=GIVEN)
        makes_one = await client.start(Plan(steps=[step("rotate", "rotate", {"key": "plain"})]))
        for run in (client.run(sealed.id), makes_one):
            view = await run.result()
            assert (view.error.code, view.steps[0].attempts, view.standing) == ("SECRET_KEY", 0, [])
        plain = await client.start(Plan(steps=[step("use", "use", {"key": "plain"}, approval=True)]))
        await until(plain, "approval_requested")
        await plain.approve("use", args={"key": "edited"})
        assert (await plain.result()).status == "completed"
    assert world.seen == [("use", "edited")]


async def test_a_refused_edit_or_input_is_not_quoted_or_kept(world, start, client):
    short = USE.model_copy(update={"inputs": {"key": INPUTS["key"] | {"maxLength": 3}}})
    with pytest.raises(SagaplanError, match="not shown because it is secret") as refused:
        await start(short, inputs=GIVEN)
    assert "hunter" not in f"{refused.value.message} {refused.value.details}"
    run = await start([step("in", "sign_in", {"login": {"user": "a", "password": "b"}}, approval=True)])
    await (await start(USE, inputs=GIVEN)).result()
    await until(run, "approval_requested")
    for args in (
        {"logn": "hunter"},
        {"login": "hunter"},
        {"login": {"user": "a", "pasword": "hunter"}},
        {"login": {"password": "hunter"}},
    ):
        with pytest.raises(SagaplanError) as refused:
            await run.approve("in", args=args)
        assert "hunter" not in refused.value.message
    assert "hunter" not in repr([event async for event in run.events(follow=False)])


@pytest.mark.parametrize("knows", ["playbooks", "SecretStr", "nothing"])
async def test_a_playbooks_secret_input_is_sealed(settings, tools, world, tmp_path, caplog, knows):
    (folder := tmp_path / "playbooks").mkdir()
    (folder / "use.json").write_text(
        USE.model_copy(update={"matches": ["use it"]}).model_dump_json(exclude_defaults=True)
    )
    async with await Client.connect(tools, playbooks=folder if knows == "playbooks" else None) as client:
        run = await client.start(
            "use it", inputs={"key": SecretStr("hunter-22")} if knows == "SecretStr" else GIVEN
        )
        assert is_sealed((await stored_inputs(client, run))["key"]) == (knows != "nothing")
        async with Worker(tools, playbooks=folder, grace=0):
            await run.result()
        assert is_sealed((await stored_inputs(client, run))["key"])
    assert world.seen == [("use", "hunter-22")]
    assert ("as plain text" in caplog.text) == (knows == "nothing")
