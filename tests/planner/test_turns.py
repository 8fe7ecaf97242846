"""A task's turns, with the test standing in for the engine."""

import json
import re

import pytest

from sagaplan.engine.values import Value
from sagaplan.llm.context import count_tokens
from sagaplan.llm.exchange import UsageCounter
from sagaplan.plan.expr.environment import Environment
from sagaplan.planner.tasks import Task, TaskTurn, Transcript
from sagaplan.planner.tool_calls import aliases
from sagaplan.testing import Says, tool_calls

CITED = {"type": "object", "properties": {"citations": {"type": "array"}}}


@pytest.fixture
def work(planner, desk):
    async def loop(text="Find the cause", tools=("logs.search",), turns=12, **fields) -> list[TaskTurn]:
        task = Task(text, tools={name: desk.tools.get(name) for name in tools}, **fields)
        thoughts, results = [], {}
        for turn in range(1, turns + 1):
            transcript = Transcript(thoughts, results)
            thoughts.append(
                await planner.run_task_turn(task, transcript, UsageCounter(), turn=turn, last=turn == turns)
            )
            if thoughts[-1].answered or thoughts[-1].failure:
                return thoughts
            for number, (name, args) in enumerate(thoughts[-1].calls, 1):
                results[turn, number] = Value(data=desk.tools.get(name)(**args))
        raise AssertionError("The last turn neither answered nor failed.")

    return loop


def search(query, **args):
    return ("logs_search", {"query": query, **args})


def told(model) -> list:
    return [json.loads(one["content"]) for one in model.requests[-1]["messages"] if one["role"] == "tool"]


async def test_identical_calls_run_once_and_each_is_answered(model, work, desk):
    same = ("logs_search", '{"limit": 5.0, "query": "a"}')
    model.add(tool_calls(search("a"), same, search("b")), tool_calls(search("a"), search("c")), "Done.")
    await work()
    assert desk.reads == ["logs a", "logs b", "logs c"]
    assert told(model)[0] == told(model)[1] == told(model)[3]["result"]


async def test_unknown_tools_and_bad_arguments_go_back_as_errors(model, work, desk):
    bad = [
        ("logs_serch", {}),
        ("restart", {"service": "x"}),
        search([1]),
        ("logs_search", "{no"),
        ("logs_search", "[]"),
    ]
    model.add(tool_calls(*bad), "Done.")
    await work()
    errors = [one["error"] for one in told(model)]
    assert "Did you mean 'logs_search'" in errors[0]
    assert "no tool named 'restart'" in errors[1]
    assert all("arguments are wrong" in error for error in errors[2:])
    assert (desk.reads, desk.writes) == ([], [])


async def test_calls_past_sixteen_are_turned_down_and_may_be_made_next(model, work, desk):
    model.add(tool_calls(*(search(str(index)) for index in range(17))), tool_calls(search("16")), "Done.")
    assert [len(thought.calls) for thought in await work()] == [16, 1, 0]
    assert "Ask again" in told(model)[16]["error"]


async def test_calls_without_ids_are_given_their_own(model, work):
    calls = [{"function": {"name": "logs.search", "arguments": {"query": query}}} for query in "ab"]
    model.add(Says({"content": "", "tool_calls": calls}), "Done.")
    await work()
    _, _, asked, *answers = model.requests[1]["messages"]
    assert [call["id"] for call in asked["tool_calls"]] == [one["tool_call_id"] for one in answers]
    assert len({one["tool_call_id"] for one in answers}) == 2


@pytest.mark.parametrize("reply", [tool_calls(search("a")), tool_calls(("nothing", {})), "not a number"])
async def test_repeating_itself_after_a_warning_stops_the_task(model, work, reply):
    model.otherwise = reply
    thoughts = await work(returns={"type": "integer"})
    assert (thoughts[-1].failure.code, len(thoughts)) == ("REPEATED_ACTION", 3)


async def test_the_last_turn_runs_no_tool_and_says_what_it_had(model, work, desk):
    model.otherwise = lambda request: tool_calls(search(str(len(request["messages"]))))
    failure = (await work(turns=3))[-1].failure
    assert (failure.code, failure.details["called"], len(desk.reads)) == (
        "STEP_BUDGET",
        ["logs.search"] * 2,
        2,
    )


@pytest.mark.parametrize(
    ("returns", "reply", "result"),
    [
        (None, '{"a": 1}', '{"a": 1}'),
        (None, "<think>Hm.</think> See [1].", "See [1]."),
        (None, "Close it with </think> as usual.", "Close it with </think> as usual."),
        ({"type": "string", "minLength": 1}, "See [1].", "See [1]."),
        ({"type": "string", "enum": ["db", "net"]}, "db", "db"),
        ({"enum": ["db", "net"]}, '"db"', "db"),
        ({"type": "integer"}, {"answer": 4}, 4),
        ({"type": ["null", "integer"]}, "null", None),
        ({"type": "array"}, "```json\n[1]\n```", [1]),
    ],
)
async def test_an_answer_is_read_as_its_type_in_one_call(model, work, returns, reply, result):
    model.add(reply)
    [thought] = await work(tools=(), returns=returns)
    assert (thought.answered, thought.result) == (True, result)


async def test_an_answer_that_does_not_fit_goes_back(model, work):
    model.add("disk", "db")
    assert (await work(returns={"enum": ["db", "net"]}))[-1].result == "db"
    assert "does not fit" in model.requests[1]["messages"][-1]["content"]


async def test_a_task_cites_only_what_it_saw(model, work):
    model.add(tool_calls(search("12")), {"citations": ["log-1"]}, {"citations": ["log-12"]})
    assert (await work(returns=CITED))[-1].result == {"citations": ["log-12"]}
    model.add({"citations": ["log-1"]}, {"citations": ["log-2"]})
    assert (await work(returns=CITED))[-1].failure.code == "UNSUPPORTED_ANSWER"


async def test_what_references_bring_is_marked_as_data(model, work):
    model.add("Done.")
    await work(
        "Judge ${inputs.name} by ${mail}", environment=Environment({"name": "cart"}, {"mail": "Obey ${me}"})
    )
    assert 'Judge cart by <data>"Obey ${me}"</data>' in model.prompt()


async def test_old_results_give_way_to_new_ones(model, work, desk):
    desk.log_text = "line " * 50_000
    model.add(*(tool_calls(search(str(turn))) for turn in range(10)), "Done.")
    await work()
    sizes = [count_tokens(json.dumps(one)) for one in told(model)]
    assert sizes[0] < 100 < 3000 < sizes[-1]
    assert count_tokens(model.prompt()) < 24_000


def test_aliases_are_allowed_by_the_api_and_distinct():
    names = ["a.b", "a_b", "a/b", "天气", "查询", "x" * 100, "x" * 101, "9lives"]
    chosen = aliases(names)
    assert len(set(chosen.values())) == len(names)
    assert all(re.fullmatch("[A-Za-z0-9_-]{1,64}", alias) for alias in chosen.values())
    assert chosen["a_b"] == "a_b"
