"""What a ruling is shown of the run, and what it can ask for and return."""

import json
import re
from decimal import Decimal

import pytest
from pydantic import BaseModel

from sagaplan import File, Plan
from sagaplan.engine.commands import CallPlanner
from sagaplan.llm.context import count_tokens
from sagaplan.llm.exchange import UsageCounter
from sagaplan.planner.drafting import Goal
from sagaplan.planner.progress import CallSummary, Progress
from tests.planner.desk import METRICS, PLAN, step

GOAL = Goal("How much is owed?")
ANSWER = {"action": "respond", "answer": "This much."}
BILLS = [{"id": n, "status": "open" if n % 50 == 49 else "paid", "sum": f"{n}.50"} for n in range(2000)]
BILLS[-1]["note"] = None


class Bill(BaseModel):
    id: int
    status: str
    sum: Decimal


@pytest.fixture
def tools(desk, model, monkeypatch):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)

    @desk.tools.read
    def list_bills(count: int = 2000) -> list[Bill]:
        return BILLS[:count]

    return desk.tools


@pytest.fixture
def rule(planner, tools):
    async def rule(results, seen=(), later=(), reason="end", **command):
        steps = [
            step(name, "list_bills") | {"reflect": name in command.get("reflects", ())} for name in results
        ]
        calls = [CallSummary(name, "done", result=one, seen=name in seen) for name, one in results.items()]
        progress = Progress(Plan.model_validate({"steps": [*steps, *later]}), calls)
        asked = CallPlanner(reason=reason, started=list(results), **command)
        return await planner.replan(GOAL, progress, asked, UsageCounter())

    return rule


def data(model, title, request=-1):
    section = model.prompt(request).rpartition(f"# {title}\n")[2].partition("\n\n")[0]
    return [json.loads(text) for text in re.findall(r"(?m)^<data>(.*)</data>$", section)]


async def test_a_large_result_is_given_as_its_type_size_and_samples(model, rule):
    model.add(ANSWER)
    await rule({"bills": BILLS, "few": BILLS[:40]})
    large, small = data(model, "Steps so far")
    assert large["result_outline"] == {
        "type": '{id: integer, status: "open"|"paid", sum: string, note?: null}[]',
        "size": f"2,000 items, {len(json.dumps(BILLS, separators=(',', ':'))):,} characters",
        "sample": [*BILLS[:3], "[… 1,997 more items cut …]"],
    }
    assert small["result_value"] == BILLS[:40]
    assert "compute over it" in model.prompt()


async def test_a_long_text_still_gets_room_to_be_read(model, rule):
    model.add(ANSWER)
    await rule({"page": {"text": "word " * 6000 + "the end"}})
    assert data(model, "Steps so far")[0]["result_outline"]["sample"]["text"].count("word") == 6000


async def test_large_inputs_are_outlined_too(model, planner):
    model.add(PLAN)
    await planner.draft(Goal("Sum them", inputs={"bills": BILLS, "year": 2026}), UsageCounter())
    assert data(model, "Inputs")[0]["sample"] == {
        "bills": [*BILLS[:3], "[… 1,997 more items cut …]"],
        "year": 2026,
    }


async def test_earlier_results_are_not_all_sent_again_and_can_be_asked_for(model, rule):
    results = {f"s{n}": BILLS[n * 100 : n * 100 + 100] for n in range(8)}
    model.add(ANSWER, {"show": ["${s0}"]}, ANSWER)
    await rule(results)
    await rule(results, seen=list(results)[:-1])
    assert ["result_value" in one for one in data(model, "Steps so far", 1)] == [False] * 6 + [True] * 2
    first, second = (count_tokens(request["messages"][1]["content"]) for request in model.requests[:2])
    assert second < first / 2
    assert data(model, "Values")[0]["value"] == results["s0"]


async def test_the_model_can_see_what_an_expression_gives_without_a_revision(model, rule):
    model.add({"show": ["${max(b.sum for b in bills)}", "${bills[0].summ}", "${bills}"]}, ANSWER)
    assert (await rule({"bills": BILLS * 2}, may_replan=False)).action == "respond"
    largest, misspelt, whole = data(model, "Values")
    assert Decimal(str(largest["value"])) == Decimal("1999.5")
    assert "Did you mean 'sum'" in misspelt["error"]
    assert whole["outline"]["size"].startswith("4,000 items")
    assert model.requests[1]["messages"][:2] == model.requests[0]["messages"]


async def test_asking_to_see_more_has_an_end(model, rule):
    model.otherwise = {"show": ["${len(bills)}"]}
    with pytest.raises(Exception, match="which is the limit"):
        await rule({"bills": []})
    assert len(model.requests) == 6


@pytest.mark.parametrize(("bad", "told"), [("${metrics}", "no result yet"), ("${bills[9]}", "result: ")])
async def test_a_result_that_cannot_be_computed_goes_back(model, rule, bad, told):
    model.add(ANSWER | {"result": bad}, ANSWER | {"result": {"count": "${len(bills)}"}})
    decision = await rule({"bills": BILLS[:2]}, later=[METRICS], reason="reflect")
    assert decision.result == {"answer": "This much.", "citations": [], "result": {"count": 2}}
    assert told in model.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("reason", ["end", "reflect"])
async def test_a_reflect_on_the_last_step_asks_for_the_rest_of_the_plan(model, rule, reason):
    model.otherwise = ANSWER
    await rule({"bills": []}, reason=reason, reflects=["bills"])
    await rule({"bills": []}, reason=reason)
    assert ["stopped at bills so that" in model.prompt(at) for at in (0, 1)] == [True, False]


async def test_words_come_with_data_and_a_file(tools, model, start):
    @tools.read
    def report() -> File:
        return File("owed.csv", "id\n49\n")

    each = step("each", "get_traces", service="${item}") | {"for_each": ["a"], "on_item_failure": "skip"}
    result = {"file": "${csv}", "left_out": "${failures(each)[0].item}"}
    model.add([step("csv", "report"), each], ANSWER | {"result": result})
    outcome = await (run := await start(GOAL.text)).result()
    assert (outcome.result["answer"], outcome.result["result"]["left_out"]) == ("This much.", "a")
    assert await run.download(outcome.result["result"]["file"]) == b"id\n49\n"


async def test_a_run_shows_its_fallbacks_and_passages_and_outlines_what_was_seen(tools, model, start):
    @tools.read
    def search_knowledge(query: str, limit: int) -> list[dict[str, str]]:
        return [{"id": "rb-1", "source": "billing.md", "text": "Count only open bills."}]

    traces = step("traces", "get_traces", service="a")
    by_tool = traces | {"fallback": {"tool": "get_metrics"}}
    by_value = traces | {"id": "each", "for_each": [1], "fallback": {"value": []}}
    bills = step("bills", "list_bills", count=200) | {"after": ["traces", "each"], "reflect": True}
    model.add(
        [by_tool, by_value, bills], {"action": "replan", "steps": [METRICS]}, ANSWER | {"citations": ["rb-1"]}
    )
    outcome = await (await start(GOAL.text)).result()

    assert outcome.result["citations"] == ["rb-1"]
    assert all("Count only open bills." in model.prompt(at) for at in range(3))
    assert "stopped at bills" in model.prompt(1)
    assert [
        (one["id"], one["instead"], "is down" in one["because"])
        for one in data(model, "Fallbacks that were used")[0]
    ] == [
        ("each[0]", "its fallback's value or steps", True),
        ("traces", "get_metrics", True),
    ]
    assert data(model, "Steps so far")[0].items() >= by_tool.items()
    assert ["result_value" in data(model, "Steps so far", at)[2] for at in (1, 2)] == [True, False]


@pytest.mark.parametrize(
    ("written", "given"),
    [("There are ${len(bills)}.", "There are 2."), ("Set ${HOME} or ${.", "Set ${HOME} or ${.")],
)
async def test_an_answer_has_its_expressions_over_steps_worked_out(model, rule, written, given):
    model.add(ANSWER | {"answer": written})
    assert (await rule({"bills": BILLS[:2]})).result["answer"] == given


async def test_new_steps_are_never_dropped_for_a_continue(model, rule):
    model.add({"action": "continue", "steps": [METRICS]}, {"action": "continue"})
    await rule({"bills": []}, later=[METRICS], reason="reflect")
    assert "only one of them" in model.requests[1]["messages"][-1]["content"]
