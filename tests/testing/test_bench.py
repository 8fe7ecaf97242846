import re
import subprocess
import sys
from pathlib import Path

import pytest

from sagaplan import Approval, Context, Retry, SagaplanError, Toolbox
from sagaplan.testing.plugin import saga  # noqa: F401

ORDER = {
    "steps": [
        {"id": "pay", "tool": "charge", "args": {"cents": 900}},
        {"id": "send", "tool": "ship", "after": ["pay"]},
    ]
}


@pytest.fixture
def saga_temporal(temporal_address):
    return temporal_address


@pytest.fixture
def bench(request):
    return request.getfixturevalue("saga")


@pytest.fixture
def charges():
    return {}


@pytest.fixture
def shop(charges):
    tools = Toolbox("shop")

    @tools.write(idempotent=True, retry=Retry(attempts=3, delay="1h"), queue="payments")
    async def charge(ctx: Context, cents: int) -> str:
        charges[ctx.idempotency_key] = cents
        return "ch-1"

    @charge.compensate
    def refund(ctx: Context) -> None:
        charges.pop(ctx.idempotency_key, None)

    @tools.write(approval=Approval(quorum=2, roles=["warehouse"]))
    def ship() -> str:
        return "parcel-1"

    return tools


def test_a_lost_reply_is_retried_at_once_under_the_same_key(bench, shop, charges):
    bench.lose_reply("charge", times=2)
    outcome = bench.run(ORDER, shop, approve=True)

    assert (outcome.status, bench.calls) == ("completed", ["charge", "charge", "charge", "ship"])
    assert list(charges.values()) == [900]
    assert shop.get("charge").spec.policy.queue == "payments"


def test_a_compensation_that_fails_returns_the_run_needing_attention(bench, shop, charges):
    bench.fail("refund")
    outcome = bench.run(ORDER, shop, approve=lambda request: request.tool != "ship")
    assert (outcome.status, outcome.standing, list(charges.values())) == ("needs_attention", ["pay"], [900])


async def test_it_returns_at_an_approval_that_the_test_does_not_decide(bench, shop, charges):
    bench.stub("charge", "ch-stub")
    outcome = bench.run(ORDER, shop)
    assert (outcome.status, outcome.step("pay").result, charges) == ("waiting", "ch-stub", {})


def test_a_goal_goes_to_the_scripted_model_and_questions_are_answered(bench, shop):
    ask = {"id": "how_much", "ask": "How much?", "returns": {"type": "integer"}}
    bench.model.add(
        {"steps": [ask, {"id": "pay", "tool": "charge", "args": {"cents": "${how_much}"}}], "result": 1}
    )
    outcome = bench.run("Charge what is owed", shop, answers={"how_much": 70})
    assert (outcome.status, bench.attempts[0].args) == ("completed", {"cents": 70})


def test_a_misspelt_name_cannot_make_a_test_pass(bench, shop):
    bench.fail("refnud")
    with pytest.raises(SagaplanError, match="Did you mean 'refund'"):
        bench.run(ORDER, shop)


@pytest.mark.slow
def test_the_example_in_the_docs_passes_in_a_project_of_its_own(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "testing.md").read_text()
    (tmp_path / "test_shop.py").write_text("\n\n".join(re.findall(r"```python\n(.*?)```", page, re.S)))
    monkeypatch.setenv("SAGAPLAN_DATABASE_URL", f"sqlite:///{tmp_path / 'production.db'}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "sagaplan.testing.plugin", "--basetemp=scratch"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert "3 passed" in done.stdout, done.stdout + done.stderr
    assert not (tmp_path / "production.db").exists()


def test_receive_steps_get_the_values_that_the_test_supplies(bench, shop):
    inner = [{"id": "url", "value": "${callback_url('shipped')}"}, {"id": "shipped", "receive": "A parcel"}]
    block = {"id": "people", "for_each": ["ann", "bo"], "steps": inner, "result": "${shipped}"}
    plan = {"steps": [block], "result": "${people}"}

    assert bench.run(plan, shop).status == "waiting"
    assert bench.run(plan, shop, callbacks={"people.shipped": 1, "people[1].shipped": 2}).result == [1, 2]


def test_a_fault_an_answer_and_a_value_reach_the_steps_inside_items(bench, shop, charges):
    steps = [
        {"id": "size", "ask": "Which size?"},
        {"id": "pay", "tool": "charge", "args": {"cents": 900}, "after": ["size"]},
        {"id": "shipped", "receive": "It has shipped", "after": ["pay"]},
    ]
    plan = {
        "steps": [{"id": "people", "for_each": ["a", "b", "c"], "on_item_failure": "skip", "steps": steps}]
    }
    bench.fail("charge", step="people[1]")

    outcome = bench.run(
        plan, shop, answers={"people.size": "M", "people[2].size": "L"}, callbacks={"people[2].shipped": 7}
    )

    assert [(one.item, one.error.step) for one in outcome.failed_items] == [("b", "people[1].pay")]
    assert outcome.step("people[2]").result == {"size": "L", "pay": "ch-1", "shipped": 7}
    assert (outcome.status, outcome.step("people[0].shipped").awaits) == ("waiting", "callback")
