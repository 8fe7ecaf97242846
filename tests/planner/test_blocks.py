"""The planner with blocks: it is offered playbooks, sees what was left out, and revises round what stands."""

import pytest

from sagaplan import Client, Plan, Worker
from sagaplan.llm.exchange import UsageCounter
from sagaplan.plan.check import check
from sagaplan.planner.drafting import Goal
from sagaplan.planner.fingerprints import fingerprints_of
from sagaplan.planner.progress import CallSummary, Progress
from sagaplan.planner.repair import UnusableReply
from sagaplan.planner.revisions import revise
from tests.planner.desk import step

TUNE = """\
description: Set the size of a pool.
inputs: {pool: {type: string}}
steps:
  - {id: set, tool: set_config, args: {key: "${inputs.pool}", value: 40}}
result: {outcome: "${set}"}
"""
USE = {"id": "pools", "for_each": ["a", "b"], "playbook": "tune", "inputs": {"pool": "${item}"}}
STANDS = CallSummary("pools[0].set", "done", "set_config", {"key": "a", "value": 40, "note": ""}, stands=True)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "playbooks").mkdir()
    (folder / "tune.yaml").write_text(TUNE)
    return folder


async def test_a_described_playbook_is_offered_if_the_actor_may_run_it(model, planner_for, folder):
    (folder / "quiet.yaml").write_text(TUNE.partition("\n")[2])
    (folder / "wipe.yaml").write_text(
        "description: Wipe.\nsteps: [{id: a, tool: drop_database, args: {name: x}}]"
    )
    model.add({"steps": [{"playbook": "tune", "id": "a", "inputs": [{"name": "pool", "value": "db"}]}]})
    drafted = await planner_for(playbooks=folder).draft(Goal("Mend checkout"), UsageCounter())
    assert drafted.plan.steps[0].steps[0].tool == "set_config"
    offered = model.requests[0]["messages"][0]["content"].partition("# Playbooks")[2]
    assert "tune(pool: string) -> {outcome}\n [write, can be undone] Set the size of a pool." in offered
    assert "quiet" not in offered
    assert "wipe" not in offered


def revised(desk, folder, steps, started=()):
    plan = Plan.model_validate(desk.tools.check({"steps": [USE]}, playbooks=folder).accepted().document())
    (folder / "tune.yaml").write_text(TUNE.replace("id: set", "id: changed").replace("${set}", "new"))
    progress = Progress(plan, [STANDS])
    return revise({"steps": steps}, Goal("Tune"), progress, started, desk.tools, desk.tools.specs(), folder)[
        0
    ]


@pytest.mark.parametrize("started", [True, False])
def test_a_revision_keeps_the_copy_whose_writes_stand(desk, folder, started):
    more = USE | {"id": "more", "for_each": ["c"]}
    plan = revised(desk, folder, [more] if started else [USE, more], ["pools"] if started else [])
    assert [one.steps[0].id for one in plan.steps] == ["set", "changed"]


@pytest.mark.parametrize(
    ("new", "code"),
    [
        (USE | {"inputs": {"pool": "other"}}, "DUPLICATE_ID"),
        (USE | {"id": "again"}, "REPEATED_ACTION"),
        ({"id": "again", "steps": [step("inner", "set_config", key="a", value=40)]}, "REPEATED_ACTION"),
        ({"id": "again", "steps": [{"id": "inner", "value": "${pools}"}]}, "BAD_REFERENCE"),
    ],
)
def test_a_revision_cannot_alter_repeat_or_count_on_a_half_finished_block(desk, folder, new, code):
    with pytest.raises(UnusableReply) as caught:
        revised(desk, folder, [new])
    assert [problem.code for problem in caught.value.problems] == [code]


def test_a_fingerprint_ignores_names_and_sees_inside_a_block(desk):
    def block(name, service="${host}", **keys):
        inner = [step(f"{name}1", "get_metrics", service=service.replace("host", f"{name}2"))]
        return {"id": name, "for_each": ["x"], "as": f"{name}2", "steps": inner, **keys}

    steps = [block("a"), block("b"), block("c", "other"), block("d", on_item_failure="skip")]
    found = fingerprints_of(check({"steps": steps}, desk.tools.specs()).accepted().steps)
    assert found["a"] == found["b"]
    assert len(set(found.values())) == 3


async def test_a_run_uses_a_playbook_and_its_replanner_is_told_what_was_left_out(
    model, desk, folder, settings, monkeypatch
):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    traces = step("traces", "get_traces", service="${item}") | {"when": '${item} == "b"', "after": "tuned"}
    tuned = {"id": "tuned", "playbook": "tune", "inputs": {"pool": "${item}"}}
    each = {"id": "each", "for_each": ["a", "b"], "on_item_failure": "skip", "steps": [tuned, traces]}
    model.add({"steps": [each]})
    model.add({"action": "replan", "steps": [USE | {"for_each": ["c"]}], "result": "${pools[0].outcome}"})
    async with (
        await Client.connect(desk.tools, settings=settings) as client,
        Worker(desk.tools, playbooks=folder, settings=settings, grace=0),
    ):
        outcome = await (await client.start("Mend the pools")).result()
    assert (outcome.status, outcome.result) == ("completed", "set")
    assert sorted(desk.writes) == ["reset b", "set a=40", "set b=40", "set c=40"]
    told = model.requests[1]["messages"][1]["content"].partition("were left out\n")[2].partition("\n")[0]
    assert '"id":"each[1]","args":{"item":"b"}' in told
    assert '"step":"each[1].traces"' in told


async def test_a_retry_keeps_the_playbook_that_was_accepted(desk, folder, settings):
    traces = step("traces", "get_traces", service="a") | {"after": "pools"}
    async with (
        await Client.connect(desk.tools, settings=settings) as client,
        Worker(desk.tools, playbooks=folder, settings=settings, grace=0),
    ):
        run = await client.start(Plan.model_validate({"steps": [USE | {"for_each": ["a"]}, traces]}))
        await run.result()
        (folder / "tune.yaml").unlink()
        assert (await (await run.retry()).result()).error.step == "traces"
    assert desk.writes == ["set a=40", "reset a"] * 2
