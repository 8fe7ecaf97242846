"""The operator's standing policy and the run's situation reach the model in every request."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from sagaplan import SagaplanError, Toolbox
from sagaplan.llm.exchange import UsageCounter
from sagaplan.plan.policy import Actor, Budget
from sagaplan.planner.drafting import Goal
from sagaplan.planner.situation import Situation
from sagaplan.project.loading import load_project
from tests.planner.desk import PLAN

POLICY = "Never refund more than $500.\n- Not even in parts."


@pytest.fixture
def tools(desk, model, monkeypatch):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    return desk.tools.include(Toolbox(instructions=POLICY))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(value):
        Path("sagaplan.toml").write_text(f"calculator = true\ninstructions = {value}", encoding="utf-8")
        return load_project(None).tools

    return load


async def test_a_draft_a_task_and_a_ruling_are_all_told(tools, model, start):
    model.add([{"id": "t", "task": "Say hello"}], "Hello", {"action": "respond", "answer": "Hello"})
    assert (await (await start("Greet")).result()).status == "completed"
    for at in range(3):
        assert f"<policy>\n{POLICY}\n</policy>" in model.requests[at]["messages"][0]["content"]
        assert "in the time zone UTC. You act for" in model.prompt(at)
    assert ["Left: 50 model calls" in model.prompt(0), "Left: 48 model calls" in model.prompt(2)] == [
        True
    ] * 2


async def test_the_date_is_that_of_the_runs_time_zone_and_stays_out_of_the_cached_part(model, planner):
    now = datetime(2026, 3, 1, 23, 30, tzinfo=UTC).timestamp()
    situation = Situation("Asia/Tokyo", Budget(revisions=2), {"revisions": 1}, now)
    model.add(PLAN)
    await planner.draft(Goal("Look", Actor(name="ada", roles=("ops",)), situation=situation), UsageCounter())
    system, user = (message["content"] for message in model.requests[0]["messages"])
    assert 'Monday 2026-03-02T08:30+0900, in the time zone Asia/Tokyo. You act for "ada"' in user
    assert ('["ops"]' in user, "1 revisions" in user) == (True, True)
    assert ("2026" in system, "# Policy" in system) == (False, False)


def test_an_included_toolbox_adds_its_instructions_once():
    tools = Toolbox(instructions="Do not refund.")
    for text in ("", "Be brief.", "Be brief.", "refund."):
        tools.include(Toolbox(instructions=text))
    assert tools.instructions == "Do not refund.\n\nBe brief.\n\nrefund."


def test_instructions_that_are_not_text_are_refused():
    with pytest.raises(SagaplanError, match="must be text"):
        Toolbox(instructions=Path("policy.md"))


@pytest.mark.parametrize(
    "text", ["Be brief.", "退款不得超过100元", "Use read/write tools", "word " * 2000 + "end"]
)
def test_the_project_file_gives_text(project, text):
    assert project(f'"{text}"').instructions == text


@pytest.mark.parametrize("name", ["policy.md", "POLICY", "our rules.txt"])
def test_the_project_file_names_a_file(project, name):
    Path(name).write_text("Réponds en français.\r\nBe brief.\r\n", encoding="utf-16", newline="")
    assert project(f'"{name}"').instructions == "Réponds en français.\nBe brief."


@pytest.mark.parametrize("value", ['"polcy.md"', '"docs/policy"', '"our rules.txt"', "3"])
def test_a_missing_file_does_not_become_the_policy(project, value):
    with pytest.raises(SagaplanError, match="instructions") as caught:
        project(value)
    assert caught.value.code == "BAD_CONFIG"
