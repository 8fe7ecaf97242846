"""A step with `playbook` gets that playbook's steps from the check, and from nowhere else."""

import pytest

from sagaplan import Actor, Plan
from sagaplan.plan.check import check, check_stored
from sagaplan.plan.checked import CheckedPlan
from sagaplan.plan.transport import pack
from sagaplan.planner.plan_writer import write_plan
from tests.plan.shop import codes, tools, with_order

HOLD = """\
inputs:
  sku: {type: string}
  note: {type: string, default: 007}
timeout: 5m
steps:
  - {id: o, tool: reserve, args: {sku: "${inputs.sku}"}}
  - {id: tell, tool: take, args: {text: 1.10, maybe: "${inputs.note}"}}
result: ${o}
"""
USE = "id: a, playbook: stock/hold, inputs: {sku: 1.20}"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "playbooks/stock").mkdir(parents=True)
    (tmp_path / "playbooks/stock/hold.yaml").write_text(HOLD)
    return tmp_path / "playbooks"


def test_the_playbook_is_copied_in_with_its_own_text_and_deadline(folder):
    report = with_order(USE, f"{USE}, timeout: 1m".replace("id: a", "id: b"), playbooks=folder)
    assert (report.problems, report.warnings) == ([], [])
    step = report.plan.steps[1]
    assert (step.inputs, step.steps[1].args["text"]) == ({"sku": "1.20"}, "1.10")
    assert step.input_schemas["note"]["default"] == "007"
    assert [CheckedPlan(report.plan).steps[name].timeout for name in "ab"] == [300, 60]


@pytest.mark.parametrize(
    ("step", "code", "words"),
    [
        ("id: a, playbook: stock/hld", "UNKNOWN_PLAYBOOK", "mean 'stock/hold'"),
        ("id: a, playbook: ../playbooks/stock/hold", "UNKNOWN_PLAYBOOK", "No playbook"),
        ("id: a, playbook: stock/hold", "MISSING_INPUT", "'sku'"),
        ("id: a, playbook: stock/hold, inputs: {sku: x, nte: y}", "UNKNOWN_INPUT", "mean 'note'"),
        ("id: a, playbook: stock/hold, inputs: {sku: '${o.lines}'}", "WRONG_TYPE", "a list"),
        (f"{USE}, steps: [{{id: b, tool: email, args: {{to: x}}}}]", "BAD_STEP", "comes from the playbook"),
        (f"{USE}, input_schemas: {{sku: {{}}}}", "BAD_STEP", "comes from the playbook"),
        (f"{USE} | id: b, value: '${{a.recipe}}'", "UNKNOWN_FIELD", "mean 'receipt'"),
    ],
)
def test_a_wrong_use_is_refused(folder, step, code, words):
    [problem] = with_order(*step.split(" | "), playbooks=folder).problems
    assert problem.code == code
    assert words in problem.message


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("{id: b, value: '${o}'}", "UNKNOWN_STEP", "line 3: No step has the id 'o'"),
        ("{id: b, tool: ledger}", "FORBIDDEN", "line 3: Tool 'ledger' needs the role"),
        ("{id: b, wait: 1, aftr: a}", "UNKNOWN_KEY", "line 3, steps[1].aftr"),
        ("{id: b, playbook: outer}", "CYCLE", "line 3: A playbook cannot use itself: outer uses inner uses"),
    ],
)
def test_a_problem_in_a_playbook_names_its_file_and_line(folder, line, code, words):
    (folder / "outer.yaml").write_text("steps: [{id: a, playbook: inner}]")
    (folder / "inner.yaml").write_text(f"steps:\n- {{id: a, wait: 1}}\n- {line}")
    [problem] = with_order("id: a, playbook: outer", playbooks=folder, actor=Actor(name="sam")).problems
    assert (problem.code, problem.line) == (code, 3)
    assert f"In playbooks/inner.yaml, {words}" in problem.message


def test_playbooks_that_multiply_are_stopped_at_the_limit(folder):
    for level in range(5):
        steps = [f"- {{id: s{index}, playbook: p{level + 1}}}" for index in range(50)]
        (folder / f"p{level}.yaml").write_text("\n".join(["steps:", *steps]))
    (folder / "p5.yaml").write_text("steps: [{id: a, wait: 1}]")
    assert codes(with_order("id: a, playbook: p1", playbooks=folder)) == ["LIMIT"]


def test_what_a_step_ignores_of_its_playbook_is_said(folder):
    (folder / "stock/hold.yaml").write_text(HOLD + "on_failure: pause\n")
    warnings = with_order(f"{USE}, timeout: 1h", playbooks=folder).warnings
    assert {one.path for one in warnings} == {"steps[1].playbook", "steps[1].timeout"}


def test_only_a_stored_plan_keeps_its_copy(folder, tmp_path):
    plan = with_order(USE, playbooks=folder).accepted()
    stored = Plan.model_validate(plan.document())
    (folder / "stock/hold.yaml").write_text("inputs: {sku: {}}\nsteps: [{id: new, value: '${inputs.sku}'}]")
    assert check_stored(stored, tools.specs()).accepted() == stored
    assert check(plan, tools.specs(), playbooks=folder).accepted().steps[1].steps[0].id == "new"
    assert set(codes(check(stored, tools.specs(), playbooks=folder))) == {"BAD_STEP"}

    write_plan(stored, tmp_path / "saved.yaml", force=False)
    written = {"id": "a", "playbook": "stock/hold", "inputs": {"sku": "1.20"}}
    assert (
        Plan.load(tmp_path / "saved.yaml").document()["steps"][1] == pack(plan)["plan"]["steps"][1] == written
    )
