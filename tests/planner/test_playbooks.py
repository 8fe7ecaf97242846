import json

import pytest

from sagaplan import Plan, SagaplanError
from sagaplan.llm.exchange import UsageCounter
from sagaplan.planner.drafting import Goal
from sagaplan.planner.plan_writer import write_plan
from sagaplan.planner.playbooks import match, pattern_for
from tests.planner.desk import PLAN, step

SLOW = {
    "matches": ["why is {service} slow"],
    "inputs": {"service": {"type": "string"}},
    "steps": [step("latency", "get_metrics", service="${inputs.service}")],
}
POOL = {
    "matches": "set the {key} to {size}",
    "inputs": {"key": {"enum": ["Pool"]}, "size": {"type": "integer", "maximum": 100}},
    "steps": [step("resize", "set_config", key="${inputs.key}", value="${inputs.size}")],
}


@pytest.fixture
def shelve(tmp_path, planner_for):
    def write(**plans):
        for name, plan in plans.items():
            (tmp_path / f"{name}.yaml").write_text(plan if isinstance(plan, str) else json.dumps(plan))
        return planner_for(playbooks=tmp_path)

    return write


@pytest.mark.parametrize(
    ("pattern", "goal", "slots"),
    [
        ("why is {service} slow", "  WHY is\tCart-API   slow ?! ", {"service": "Cart-API"}),
        ("why is {service} slow?", "why is slow lane slow", {"service": "slow lane"}),
        ("why is {service} slow", "why is cart slow, and fix it", None),
        ("why is {service} slow", "tell me why is cart slow", None),
        ("why is {service} slow", "why is slow", None),
        ("restart {service}", "restarting", None),
        ("为什么{service}很慢", "为什么 结账 很慢？", {"service": "结账"}),
        ("为什么 {service} 很慢", "为什么cart很慢。", {"service": "cart"}),
        ("refund {order}, then mail {who}", "Refund 7 ,then mail a@b.c.", {"order": "7", "who": "a@b.c"}),
        ("scale {service} {count}", "scale cart 3", {"service": "cart", "count": "3"}),
        ("copy {a} over {a}", "copy x over y", None),
        ("cost (in $) of {a}", "cost (in $) of x", {"a": "x"}),
        ("{a} x {b} x {c} x {d} x {e} x {f} end", "x " * 900, None),
        (pattern_for("Parse {a} and }{."), "parse {a} and }{", {}),
    ],
)
def test_a_goal_matches_whole_ignoring_case_spacing_and_end_punctuation(pattern, goal, slots):
    assert match(pattern, goal) == slots


async def test_a_match_costs_no_model_call_and_names_its_playbook(model, shelve):
    drafted = await shelve(slow=SLOW, pool=POOL).draft(Goal("Set the pool to 40."), UsageCounter())
    assert (drafted.source, drafted.inputs, model.requests) == (
        "playbook:pool",
        {"key": "Pool", "size": 40},
        [],
    )


async def test_the_more_literal_playbook_wins(shelve):
    planner = shelve(a=SLOW, b=PLAN | {"matches": ["why is checkout slow"]})
    assert (await planner.draft(Goal("why is checkout slow"), UsageCounter())).source == "playbook:b"


@pytest.mark.parametrize(
    "goal", ["set the pool to whatever it was", "set the pool to 500", "set the heap to 4"]
)
async def test_a_slot_that_does_not_fit_leaves_the_playbook_as_an_example(model, shelve, goal):
    model.add(PLAN)
    assert (await shelve(slow=SLOW, pool=POOL).draft(Goal(goal), UsageCounter())).source == "model"
    assert ('"id":"resize"' in model.prompt(), '"id":"latency"' in model.prompt()) == (True, False)


async def test_a_playbook_is_no_way_round_roles(model, shelve):
    planner = shelve(drop={"matches": ["drop the data"], "steps": [step("d", "drop_database", name="x")]})
    with pytest.raises(SagaplanError, match=r"The playbook 'drop'.*\n.*dba"):
        await planner.draft(Goal("drop the data"), UsageCounter())
    model.add(PLAN)
    await planner.draft(Goal("please drop the data"), UsageCounter())
    assert "drop_database" not in model.prompt()


async def test_a_broken_file_spoils_no_other_and_is_read_again_once_mended(shelve, caplog):
    planner = shelve(slow=SLOW, pool="steps: [")
    assert (await planner.draft(Goal("why is cart slow"), UsageCounter())).source == "playbook:slow"
    assert "pool.yaml is left out" in caplog.text
    shelve(pool=POOL)
    assert (await planner.draft(Goal("set the pool to 4"), UsageCounter())).source == "playbook:pool"


@pytest.mark.parametrize("name", ["plan.yaml", "plan.json"])
def test_a_written_plan_reads_back_the_same(tmp_path, name):
    awkward = [
        "no",
        "1.10",
        "0x1f",
        *("1e3", "09", "0o17", "-.5", "+1", "~", "a\x85b", "Run:\n```\nsteps\n```\n", "word " * 400),
        {"1e3": 1e22, "": [], "null": {}},
        "2024-01-01",
        "a: b",
        "连接池\n\tx ",
        "null",
        "",
        "\x1b\x00\u2028\x85",
        1e-7,
        None,
    ]
    plan = Plan.model_validate({"steps": [step("a", "t", values=awkward)], "matches": ["{x} y"]})
    write_plan(plan, tmp_path / name, force=False)
    assert Plan.load(tmp_path / name).document() == plan.document()
    with pytest.raises(SagaplanError, match="--force"):
        write_plan(plan, tmp_path / name, force=False)
