"""Proof that each check of the chaos run can fail."""

from datetime import UTC, datetime

import pytest

from sagaplan.engine.events import Event
from sagaplan.store.views import RunView
from tests.chaos.audit import audit, shared_locks
from tests.chaos.person import is_progress
from tests.chaos.scenarios import EDIT, Scenario, amounts, scenario
from tests.support.rig import Story
from tests.support.world import Act, World, toolbox

NOW = datetime.now(UTC)
STEPS = {
    "a": {"id": "a", "tool": "charge", "after": [], "args": {"cents": 1}},
    "b": {"id": "b", "tool": "reserve", "after": ["a"], "args": {"cents": 2}},
    "c": {"id": "c", "tool": "pay_out", "after": [], "args": {"cents": 3}},
}


def wrote(call):
    return f"begin {call}, effect {call}, return {call}"


def undid(call):
    return f"begin_undo {call}, undo {call}"


def act(run, said):
    """`said` reads like "begin a2 edited".

    A step's first letter says which planned write it makes, so `a2` is a revision's step for the work of `a`.
    `edited` changes the amount, `fallback` the tool and the key, and `new_key` the key. `kept` is a call of
    the first run, and `later` answers a later question.
    """
    what, step, *marks = [*said.split(), ""]
    planned = STEPS.get(step[:1], STEPS["a"])
    data = {
        "tool": "ship" if "fallback" in marks else planned["tool"],
        "cents": planned["args"]["cents"] + EDIT * ("edited" in (what, *marks)),
        "attention": "later" in marks,
    }
    key = f"{'run0' if 'kept' in marks else run} {step} {'fallback' in marks or 'new_key' in marks}"
    by_a_tool = what in ("begin", "effect", "return", "raise", "begin_undo", "undo")
    return Act(what, 1, run, step, key if by_a_tool else "", data)


def findings(check, lineage, status="failed", events=()):
    """`lineage` reads like "begin a, killed | begin a", where a bar is a retry. All of it is one worker's."""
    runs = {f"run{number}": told for number, told in enumerate(lineage.split(" | "))}
    acts = [act(run, said) for run, told in runs.items() for said in told.split(", ")]
    views = [RunView(id=run, status="failed", queue="chaos", actor="dana", created_at=NOW) for run in runs]
    views[-1] = views[-1].model_copy(update={"status": status})
    given = Scenario({"steps": list(STEPS.values()), "on_failure": "compensate"})
    found = audit(given, [Story(view, list(events), []) for view in views], acts)[check]
    return [one for one in found if check != "untrue endings" or views[-1].id in one]


def resolution(outcome, reason="first"):
    data = {"outcome": outcome, "reason": reason}
    return Event(run="run0", number=1, type="resolution", at=NOW, step="a", data=data)


IN_DOUBT_TWICE = "begin a, raise a, ordered_retry a, begin a, raise a"


@pytest.mark.parametrize(
    ("check", "lineage", "status"),
    [
        ("repeated writes", "begin a, killed, begin a", "failed"),
        ("repeated writes", f"{wrote('b')}, begin b", "failed"),
        ("repeated writes", "begin b, begin b", "failed"),
        ("repeated writes", "begin a, frozen, begin a", "failed"),
        ("repeated writes", f"{wrote('a')}, stalled, begin a", "failed"),
        ("repeated writes", "begin b, stalled, begin b", "failed"),
        ("repeated writes", f"stalled, {wrote('b')}, begin b", "failed"),
        ("repeated writes", "begin b, raise b, begin_undo b, begin b", "failed"),
        ("repeated writes", "begin b, killed, begin b new_key", "failed"),
        ("repeated writes", f"{IN_DOUBT_TWICE}, ordered_retry a, begin a", "failed"),
        ("repeated writes", f"begin a, effect a, raise a, ordered_retry a, {wrote('a')}", "failed"),
        ("repeated writes", f"{wrote('b')} | {wrote('b')}", "failed"),
        ("repeated writes", f"{wrote('a')}, {wrote('a2')}", "failed"),
        ("repeated writes", f"{wrote('a')}, {wrote('a fallback')}", "failed"),
        ("repeated writes", f"{wrote('c edited')} | {wrote('c')}", "failed"),
        ("writes neither compensated nor listed", wrote("a"), "failed"),
        ("writes neither compensated nor listed", "begin a, begin_undo a, undo a, effect a", "failed"),
        ("stuck runs", wrote("a"), "running"),
        ("stuck runs", "gave_up", "failed"),
        ("event-log gaps and duplicates", wrote("a"), "failed"),
        ("compensations out of turn", "begin a, begin_undo a", "failed"),
        ("compensations out of turn", f"{wrote('a')}, {wrote('b')}, begin_undo a, begin_undo b", "failed"),
        (
            "compensations out of turn",
            f"{wrote('a')} | {wrote('b2')}, {undid('a kept')}, {undid('b2')}",
            "failed",
        ),
        ("gated writes without approval", "begin c, approved c", "failed"),
        ("gated writes without approval", "approved c | begin c", "failed"),
        ("gated writes without approval", "edited c, begin c", "failed"),
        ("gated writes without approval", "proposed c edited, begin c edited", "failed"),
        ("writes with the wrong value", "edited c, begin c", "failed"),
        ("writes with the wrong value", "proposed c edited, approved c, begin c", "failed"),
        ("writes with the wrong value", "edited c, begin c edited, raise c, begin c fallback", "failed"),
        ("writes with the wrong value", "edited c | begin c edited", "failed"),
        ("untrue endings", wrote("a"), "completed"),
        ("untrue endings", wrote("a"), "cancelled"),
        ("untrue endings", f"{wrote('a')}, {undid('a')} | {wrote('b')}, {wrote('c')}", "completed"),
        ("untrue endings", f"{wrote('a')}, ordered_abandon a | {wrote('b')}, {undid('b')}", "failed"),
    ],
)
def test_the_audit_finds_a_broken_promise(check, lineage, status):
    assert findings(check, lineage, status)


@pytest.mark.parametrize(
    ("check", "lineage", "status"),
    [
        ("repeated writes", "begin b, killed, begin b", "failed"),
        ("repeated writes", "begin b, frozen, begin b", "failed"),
        ("repeated writes", f"{wrote('b')}, stalled, begin b", "failed"),
        ("repeated writes", f"{IN_DOUBT_TWICE}, ordered_retry a later, begin a", "failed"),
        ("repeated writes", f"{wrote('a')}, {undid('a')} | {wrote('a')}", "failed"),
        (
            "writes with the wrong value",
            "edited c, begin c edited, begin c fallback edited | begin c",
            "failed",
        ),
        ("untrue endings", f"{wrote('a')} | {wrote('b2')}, {wrote('c edited')}", "completed"),
    ],
)
def test_the_audit_allows_what_the_manual_allows(check, lineage, status):
    assert findings(check, lineage, status) == []


def test_the_audit_finds_a_retry_that_does_not_list_a_write_of_the_run_before():
    found = findings("writes neither compensated nor listed", f"{wrote('a')} | begin b")
    assert any("run1" in one for one in found)


@pytest.mark.parametrize(
    ("second", "stale"),
    [
        (resolution("accepted"), True),
        (resolution("refused"), False),
        (resolution("accepted", "later"), False),
    ],
)
def test_the_audit_finds_a_second_answer_to_one_question(second, stale):
    events = [resolution("accepted"), second]
    assert bool(findings("stale resolutions accepted", wrote("a"), events=events)) == stale


@pytest.mark.parametrize(
    ("by", "outcome", "found"),
    [("dana", "accepted", True), ("dana", "refused", False), ("erik", "accepted", False)],
)
def test_the_audit_finds_a_decision_by_the_wrong_person(by, outcome, found):
    event = resolution(outcome).model_copy(
        update={"type": "decision", "data": {"by": by, "outcome": outcome}}
    )
    assert bool(findings("decisions by the wrong person", wrote("a"), events=[event])) == found


def test_only_a_signal_that_changed_something_is_progress():
    outcomes = ["accepted", "counted", "refused", "repeat"]
    assert [is_progress(resolution(outcome)) for outcome in outcomes] == [True, True, False, False]


def test_random_plans_pass_the_check_and_give_each_write_an_amount_of_its_own(tmp_path):
    tools = toolbox("chaos", World(tmp_path))
    for made in (scenario(1, number) for number in range(50)):
        assert tools.check(made.plan).problems == []
        assert len(made.writes()) == sum(len(amounts(step)) for step in made.steps)


def test_two_attempts_under_one_lock_are_found_only_if_they_overlap():
    step = {"id": "s0", "tool": "charge", "after": [], "args": {"cents": 1}, "lock": "till"}
    scenarios = dict.fromkeys("ab", Scenario({"steps": [step]}))
    first, second = (Act("begin", 1, run, "s0", run, {"cents": 1}) for run in "ab")

    assert shared_locks(scenarios, [first, second]) == ["s0 of b ran beside s0 of a"]
    assert shared_locks(scenarios, [first, Act("return", 1, "a", "s0", "a"), second]) == []
