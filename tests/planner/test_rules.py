"""What the prompt teaches is true: its examples are one plan, which is checked and run."""

import json
import re
from datetime import date

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from sagaplan import Context, Toolbox
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import resolve
from sagaplan.plan.parts import KIND_KEYS, Step, walk
from sagaplan.planner import prompts, rules
from sagaplan.planner.formats import plan_format

STEPS = [json.loads(line) for line in re.findall(r'(?m)^\{"id".*', f"{rules.PLANNING}\n{rules.PLAYBOOKS}")]
RESULT = json.loads(re.search(r"such as (\{.*\})\. ", rules.PLANNING)[1])
PLAN = {"inputs": {"email": {"default": "ada@example.com"}}, "steps": STEPS, "result": RESULT}


class User(BaseModel):
    name: str = "Ada"
    notes: str = "Cross about the fees."
    host: str = "web-1"


class Bill(BaseModel):
    id: str
    cents: int
    due: date


class Page(BaseModel):
    bills: list[Bill]
    next: str | None


@pytest.fixture
def done():
    return []


@pytest.fixture
def tools(done):
    tools = Toolbox()

    @tools.read
    def find_user(email: str) -> User:
        return User()

    @tools.read
    def list_bills(cursor: str | None = None) -> Page:
        late = Bill(id="b2" if cursor else "b1", cents=5000, due=date(2020, 1, 1))
        return Page(bills=[late, Bill(id="b0", cents=1, due=date.max)], next=None if cursor else "more")

    @tools.write
    def add_fee(bill: str, cents: int) -> int:
        done.append(f"fee {bill} {cents}")
        return cents

    @add_fee.compensate
    def remove_fee(ctx: Context) -> None:
        done.append(f"no fee {ctx.args['bill']}")

    @tools.write(approval=False)
    def notify(text: str) -> None:
        done.append(text)

    @tools.write(approval=False)
    def order_gift(gift: str, hook: str) -> dict[str, bool]:
        done.append(f"order {gift}")
        return {"ok": "/callbacks/" in hook}

    @tools.read
    def get_sync() -> dict[str, bool]:
        return {"done": True}

    return tools


@pytest.fixture
def playbooks(tmp_path):
    (tmp_path / "patch-host.yaml").write_text(
        'inputs: {name: {type: string}}\nsteps: [{id: a, tool: notify, args: {text: "${inputs.name}"}}]'
    )
    return tmp_path


def test_the_examples_pass_the_check_and_the_history_spells_them_the_same(tools, playbooks):
    plan = tools.check(PLAN, playbooks=playbooks).accepted()
    assert prompts.spelled(plan)["steps"] == STEPS
    assert {step.kind for step in walk(plan.steps)} == set(KIND_KEYS.values())
    Draft202012Validator(plan_format().schema).validate({"steps": STEPS, "result": RESULT})


def test_the_rules_teach_every_key_that_a_model_needs():
    keys = {field.alias or name for name, field in Step.model_fields.items()}
    untaught = {key for key in keys if f'"{key}"' not in rules.PLANNING + rules.PLAYBOOKS}
    assert untaught <= {"retry", "input_schemas", "playbook_timeout"}


@pytest.fixture
def callback_address(monkeypatch):
    monkeypatch.setenv("SAGAPLAN_CALLBACK_URL", "http://127.0.0.1:1")


@pytest.mark.slow
def test_the_examples_do_what_the_rules_say(callback_address, saga, tools, playbooks, done):
    saga.model.add("true")
    saga.fail("notify", step="fees[1]")
    run = saga.run(PLAN, tools, playbooks=playbooks, answers={"gift": "tea"}, callbacks={"sent": {}})
    assert (run.status, run.result["count"]) == ("completed", 2)
    assert [(one["index"], one["item"]["id"]) for one in run.result["failed"]] == [(1, "b2")]
    assert sorted(done) == ["Fee on b1", "fee b1 100", "fee b2 100", "no fee b2", "order tea", "web-1"]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("group_by([1, 3, 2], key=lambda n: n % 2)", [{"key": 1, "items": [1, 3]}, {"key": 0, "items": [2]}]),
        ("unique(flatten(chunks([1, 1, 2], 2)))", [1, 2]),
        ("days_between(add_time(today(), '-30d'), today())", 30),
        ("seconds_between(now(), add_time(now(), '5m'))", 300),
        ("[a.get('y'), a.x or 2, b.x ?? 3, number('1.5')]", [None, 2, 3, 1.5]),
    ],
)
def test_the_functions_do_what_the_rules_say(expression, value):
    assert resolve(f"${{{expression}}}", Environment(results={"a": {"x": None}}, hints={})) == value
