import pytest

from sagaplan import Plan, SagaplanError
from sagaplan.engine.commands import CallPlanner
from sagaplan.engine.values import Failure
from sagaplan.llm.context import count_tokens
from sagaplan.llm.exchange import UsageCounter
from sagaplan.planner.drafting import Goal
from sagaplan.planner.progress import CallSummary, Progress
from tests.planner.desk import METRICS, step

LOGS = step("logs", "logs.search", query="pool")
FIX = step("fix", "set_config", key="pool", value=40)
TRACES = step("traces", "get_traces", service="checkout")
LATER = step("later", "get_metrics", service="cart")
HAPPENED = {
    "metrics": CallSummary("metrics", "done", "get_metrics", METRICS["args"], {"p95_ms": 900, "waiting": 40}),
    "logs": CallSummary(
        "logs", "done", "logs.search", LOGS["args"], [{"id": "log-7", "text": "pool exhausted"}]
    ),
    "fix": CallSummary("fix", "done", "set_config", FIX["args"] | {"note": ""}, "set", stands=True),
    "traces": CallSummary("traces", "failed", "get_traces", TRACES["args"], error={"message": "Store down"}),
    "again": CallSummary("again", "failed", "get_traces", TRACES["args"], error={"message": "Store down"}),
    "asked": CallSummary("asked", "waiting"),
    "guess": CallSummary("guess", "done", result={"id": "made-up"}),
}


async def rule(planner, steps, reason="end", result=None, people=(), task_results=(), **consult):
    calls = [HAPPENED[one["id"]] for one in steps if one["id"] in HAPPENED]
    progress = Progress(Plan.model_validate({"steps": steps, "result": result}), calls, people, task_results)
    failure = Failure(code="TOOL_FAILED", message="Store down") if reason == "failure" else None
    asked = CallPlanner(reason=reason, started=[call.id for call in calls], failure=failure, **consult)
    return await planner.replan(Goal("Why is checkout slow?"), progress, asked, UsageCounter())


def replan(*steps, **rest):
    return {"action": "replan", "steps": list(steps), **rest}


def respond(*citations):
    return {"action": "respond", "answer": "The pool.", "citations": list(citations)}


async def error_of(ruling) -> SagaplanError:
    with pytest.raises(SagaplanError) as caught:
        await ruling
    return caught.value


async def test_the_replanner_sees_results_failures_writes_and_peoples_words(model, planner):
    model.add(respond())
    await rule(
        planner, [LOGS, FIX, TRACES, LATER], "failure", people=[{"by": "dana", "reason": "40 at most"}]
    )
    question = model.requests[0]["messages"][1]["content"]
    for expected in (
        "Why is checkout slow?",
        "pool exhausted",
        "Store down",
        "40 at most",
        '"service":"cart"',
    ):
        assert expected in question
    assert '# Writes that stand\n<data>[{"id":"fix"' in question


async def test_a_revision_replaces_only_the_steps_not_started(model, planner):
    model.add(replan(step("new", "logs.search", query="${metrics.waiting}"), reasoning="Logs next."))
    plan = (await rule(planner, [METRICS, LATER], "reflect")).plan
    assert ([one.id for one in plan.steps], plan.reasoning) == (["metrics", "new"], "Logs next.")


@pytest.mark.parametrize(
    ("old", "kept"),
    [("${metrics}", True), ("${later}", False), ("${traces}", False), ("${traces ?? 0}", True)],
)
async def test_the_old_result_stays_while_it_can_be_read(model, planner, old, kept):
    model.add(replan(LOGS))
    assert (await rule(planner, [METRICS, TRACES, LATER], "failure", old)).plan.result == (
        old if kept else None
    )


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (replan(METRICS), "steps[0].id: The step 'metrics' has already started"),
        (replan(step("x", "set_config", key="pool")), "steps[0]"),
        (replan(step("x", "set_config", value="${metrics.waiting}", key="pool")), "has made this very write"),
        (replan(step("x", "set_config", key="pool", value="${item}") | {"for_each": [1, 40]}), "very write"),
        (replan(LOGS | {"after": ["traces"]}), "would be skipped"),
        (replan(step("x", "logs.search", query="${traces[0]}")), "would be skipped"),
        ({"action": "continue"}, "'continue' is no answer here"),
        ({"action": "respond"}, "Give the answer"),
    ],
)
async def test_a_bad_ruling_goes_back_for_repair(model, planner, bad, told):
    model.add(bad, replan(step("other", "set_config", key="pool", value=41)))
    assert (await rule(planner, [METRICS, FIX, TRACES], "failure")).plan.steps[-1].id == "other"
    assert told in model.requests[1]["messages"][-1]["content"]


async def test_a_revision_may_build_on_a_step_that_still_waits_for_a_person(model, planner):
    model.add(replan(step("new", "logs.search", query="${asked}")))
    verdict = await rule(planner, [METRICS, {"id": "asked", "ask": "Where?"}], "reflect", "${asked}")
    assert (verdict.plan.steps[-1].id, verdict.plan.result) == ("new", "${asked}")


async def test_insisting_on_a_standing_write_is_a_repeated_action(model, planner):
    model.otherwise = replan(FIX | {"id": "fix_again"})
    assert (await error_of(rule(planner, [FIX]))).code == "REPEATED_ACTION"


async def test_steps_that_failed_twice_are_not_run_under_a_third_id(model, planner):
    third, twice = TRACES | {"id": "third"}, [TRACES, TRACES | {"id": "again"}]
    model.add(replan(third), replan(third), replan(FIX, third | {"after": ["fix"]}))

    assert (await rule(planner, [TRACES], "failure")).action == "replan"
    assert (await error_of(rule(planner, twice, "failure"))).code == "REPEATED_ACTION"
    assert (await rule(planner, twice, "failure")).action == "replan"


async def test_an_answer_may_cite_steps_and_documents_that_the_run_saw(model, planner):
    model.add(respond("${metrics}", "log-7", {"id": "rb-2"}), respond())
    verdict = await rule(planner, [METRICS, LOGS], task_results=[[{"id": "rb-2"}]])
    assert verdict.result == {"answer": "The pool.", "citations": ["metrics", "log-7", "rb-2"]}
    assert (await rule(planner, [METRICS])).result["citations"] == []


@pytest.mark.parametrize("citation", ["log-8", "traces", "later", "made-up"])
async def test_an_unsupported_answer_gets_one_repair(model, planner, citation):
    steps = [LOGS, TRACES, LATER, {"id": "guess", "task": "Guess"}]
    model.add(respond(citation), respond("log-7"), respond(citation), respond(citation))

    assert (await rule(planner, steps, "failure")).result["citations"] == ["log-7"]
    assert (await error_of(rule(planner, steps, "failure"))).code == "UNSUPPORTED_ANSWER"
    assert len(model.requests) == 4


@pytest.mark.parametrize(
    ("reply", "terms", "code"),
    [
        ({"action": "give_up", "reason": "No way."}, {}, "GAVE_UP"),
        (respond(), {"may_respond": False}, "GAVE_UP"),
        (replan(LOGS), {"may_replan": False}, "BUDGET"),
    ],
)
async def test_a_ruling_that_ends_the_run_is_not_asked_for_again(model, planner, reply, terms, code):
    model.add(reply)
    assert (await error_of(rule(planner, [TRACES], "failure", **terms))).code == code


async def test_thousands_of_items_fit_the_prompt_with_the_failure_in_sight(model, planner_for):
    each = step("each", "logs.search", query="${item}") | {"for_each": ["a"]}
    calls = [CallSummary(f"each[{index}]", "done", result="r" * 300) for index in range(5000)]
    calls += [
        CallSummary("each[5000]", "failed", error={"message": "The odd one"}),
        CallSummary("each", "failed"),
    ]
    model.add(respond())
    await planner_for(context_tokens=2000).replan(
        Goal("Go"),
        Progress(Plan.model_validate({"steps": [each]}), calls),
        CallPlanner(reason="failure", started=["each"]),
        UsageCounter(),
    )
    question = model.requests[0]["messages"][1]["content"]
    assert ("The odd one" in question, "more items cut" in question) == (True, True)
    assert count_tokens(question) < 2000


async def test_giving_up_as_the_rules_teach_it_is_understood(model, planner):
    model.add({"steps": [], "give_up": "No other store has traces."})
    error = await error_of(rule(planner, [TRACES], "failure"))
    assert (error.code, "No other store" in error.message) == ("GAVE_UP", True)


async def test_the_model_is_told_when_it_can_add_no_steps(model, planner):
    model.otherwise = respond()
    await rule(planner, [METRICS])
    await rule(planner, [METRICS], may_replan=False)
    assert ["revisions are spent" in model.prompt(at) for at in (0, 1)] == [False, True]
