"""Holding each run to the promises, on the world's evidence."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from tests.chaos.approvers import APPROVER
from tests.chaos.evidence import FAULTS, LOST, calls, in_effect
from tests.chaos.scenarios import Scenario, planned
from tests.support.rig import Story
from tests.support.world import COMPENSABLE, GATED, IDEMPOTENT, Act

Check = Callable[[Scenario, Story], Iterator[str]]
"""A story's acts here include those of the runs that it continues, and what befell the workers."""


def _own(story: Story) -> Story:
    return replace(story, acts=[act for act in story.acts if act.run == story.view.id])


def repeated(scenario: Scenario, story: Story) -> Iterator[str]:
    for call in calls(story.acts).values():
        yield from _repeated_attempts(call, story.acts)
    for at, act in enumerate(story.acts):
        if act.what == "effect":
            yield from _repeated_effect(act, story.acts[:at])
        elif act.what == "begin" and _changed_key(act, story.acts[:at]):
            yield f"{act.step} ({act.data['tool']}) began again under another key"


def _repeated_attempts(call: Act, acts: list[Act]) -> Iterator[str]:
    """An attempt may follow one that said it had no effect. One in doubt takes idempotency or an order."""
    tool, pid, state, ordered, answered = call.data["tool"], None, "fresh", False, set()
    stalled = False
    for act in acts:
        if act.what == "ordered_retry" and (act.run, act.step) == (call.run, call.step):
            # However often an order is sent, it allows one attempt.
            ordered |= act.data["attention"] not in answered
            answered.add(act.data["attention"])
        elif act.key != call.key and act.what not in FAULTS:
            continue
        elif act.what == "stalled":
            # A worker that has lost the store may not get to record a write that has returned.
            stalled |= state in ("running", "finished")
        elif act.what == "begin":
            in_doubt = state == "in doubt" or (state == "finished" and stalled)
            if not (state == "fresh" or (in_doubt and (tool in IDEMPOTENT or ordered))):
                yield f"{call.step} ({tool}) began again while {state}"
            pid, state, ordered, stalled = act.pid, "running", False, False
        elif act.what == "begin_undo":
            state = "compensated"
        elif act.pid == pid and state in ("running", "finished"):
            # A worker that dies just after a write has returned may not have recorded it.
            ends = {"return": "finished"} | dict.fromkeys(("raise", *LOST), "in doubt")
            state = "fresh" if act.data.get("clean") else ends.get(act.what, state)


def _repeated_effect(effect: Act, before: list[Act]) -> Iterator[str]:
    """No fallback, revision or retry may make a write that is in effect. Only an idempotent call may."""
    call = calls(before)[effect.key]
    for other in in_effect(before):
        harmless = other.key == call.key and call.data["tool"] in IDEMPOTENT
        if planned(other.data["cents"]) == planned(call.data["cents"]) and not harmless:
            yield f"{call.step} of {call.run} repeated the effect of {other.step} of {other.run}"


def _changed_key(begin: Act, before: list[Act]) -> bool:
    """A fallback has a key of its own, and differs in its tool or follows a refusal."""
    refused = {act.key for act in before if act.data.get("clean")}
    return any(
        (call.run, call.step, call.data["tool"]) == (begin.run, begin.step, begin.data["tool"])
        and key != begin.key
        and key not in refused
        and not any(act.what == "ordered_fail" and act.step == begin.step for act in before)
        for key, call in calls(before).items()
    )


def unaccounted(scenario: Scenario, story: Story) -> Iterator[str]:
    for call in in_effect(story.acts):
        if call.step not in story.view.standing:
            yield f"{call.step} is in effect, and not listed as standing by {story.view.id}"


def stuck(scenario: Scenario, story: Story) -> Iterator[str]:
    view = story.view
    if not view.ended or _own(story).of("gave_up"):
        last = [f"{event.at:%H:%M:%S} {event.type} {event.step or ''}" for event in story.events[-3:]]
        yield f"{view.id} got no further ({view.status}), after {last}: {story.statuses} {view.notes}"


def log_faults(scenario: Scenario, story: Story) -> Iterator[str]:
    if story.view.ended:
        yield from (f"in {story.view.id}, {fault}" for fault in _own(story).log_faults())


def misordered(scenario: Scenario, story: Story) -> Iterator[str]:
    """A compensation waits for every running attempt, and for the compensations of the writes after it."""
    before, known = scenario.writes(), calls(story.acts)
    running: dict[str, int] = {}
    undone: dict[int, str] = {}
    # A block that fails compensates its writes by itself, and the run may then go on.
    failed = tuple(f"{event.step}." for event in story.events if event.type == "block_rollback_started")
    for act in story.acts:
        if act.what in LOST:
            running = {key: pid for key, pid in running.items() if pid != act.pid}
        elif act.what in ("return", "raise", "undo", "raise_undo"):
            running.pop(act.key, None)
        elif act.what == "begin":
            running[act.key] = act.pid
        elif act.what == "begin_undo":
            if act.key in running:
                yield f"the compensation of {act.step} overtook a running attempt"
            running[act.key] = act.pid
            # Each run rolls back for itself, and a worker may die between claiming a write and beginning it.
            if act.run == story.view.id and act.key in known:
                cents = planned(known[act.key].data["cents"])
                if early := sorted(undone[one] for one in before[cents] if one in undone):
                    yield f"{early} were compensated before {act.step}"
                undone |= {} if act.step.startswith(failed) else {cents: act.step}


def unapproved(scenario: Scenario, story: Story) -> Iterator[str]:
    """An approval holds for one run."""
    approved = set()
    for act in _own(story).acts:
        if act.what in ("approved", "edited"):
            approved.add((act.step, act.data["cents"]))
        elif (
            act.what == "begin"
            and act.data["tool"] == GATED
            and (act.step, act.data["cents"]) not in approved
        ):
            yield f"{act.step} ran without approval of its arguments"


def intrusions(scenario: Scenario, story: Story) -> Iterator[str]:
    for event in story.events:
        if event.type == "decision" and event.data["by"] != APPROVER and event.data["outcome"] != "refused":
            yield f"{event.data['by']} was allowed to decide about {event.step}"


def wrong_values(scenario: Scenario, story: Story) -> Iterator[str]:
    """A call and its fallbacks have the amount that the approver gave, or else the plan's."""
    edited: dict[str, int] = {}
    for act in _own(story).acts:
        if act.what in ("edited", "proposed"):
            edited[act.step] = act.data["cents"]
        elif act.what == "begin":
            cents = act.data["cents"]
            if cents not in ([edited[act.step]] if act.step in edited else scenario.writes()):
                yield f"{act.step} ({act.data['tool']}) ran with {cents}, which nobody had asked for last"


def stale_resolutions(scenario: Scenario, story: Story) -> Iterator[str]:
    """The person gives as their reason the `attention_id` that they answer."""
    accepted = Counter(
        (event.step, event.data["reason"])
        for event in story.events
        if event.type == "resolution" and event.data["outcome"] == "accepted"
    )
    for (step, _), count in accepted.items():
        if count > 1:
            yield f"{count} answers to one question about {step} were accepted"


def _kept(scenario: Scenario, story: Story, names: Iterable[str]) -> set[str]:
    """Those of these calls that are inside a finished block with `keep`."""
    keeping = {name for name, step in scenario.rewritten.items() if step.get("keep")}
    done = (step.id for step in story.view.steps if step.status == "done")
    finished = tuple(f"{block}." for block in done if re.sub(r"\[\d+\]$", "", block) in keeping)
    return {name for name in names if name.startswith(finished)}


def untrue_endings(scenario: Scenario, story: Story) -> Iterator[str]:
    view, standing = story.view, in_effect(story.acts)
    missing = scenario.writes().keys() - {planned(call.data["cents"]) for call in standing}
    missing -= {one.item for one in view.failed_items}
    if view.status == "completed" and missing:
        yield f"{view.id} completed without the writes of {sorted(missing)}"
    rolled_back = view.status == "cancelled" or (
        view.status == "failed" and scenario.plan["on_failure"] != "continue"
    )
    left = {call.step for call in standing if call.data["tool"] in COMPENSABLE}
    left -= {*_own(story).steps("ordered_abandon"), *_kept(scenario, story, left)}
    if rolled_back and left:
        yield f"{view.id} rolled back without compensating {sorted(left)}"
    if undone := _kept(scenario, story, _own(story).steps("begin_undo")):
        yield f"{view.id} compensated {sorted(undone)}, which were to be kept"
    compensates = scenario.plan["on_failure"] == "compensate"
    abandoned = {act.step for act in story.acts if act.what == "ordered_abandon"}
    for item in view.failed_items if compensates else ():
        if inside := [call for call in left - abandoned if call.startswith(f"{item.id}.")]:
            yield f"{view.id} left {item.id} out without compensating {inside}"
    if view.ended and view.error and view.error.code in ("TERMINATED", "INTERNAL"):
        yield f"{view.id} ended with {view.error.code}: {view.error.message}"


CHECKS: dict[str, Check] = {
    "repeated writes": repeated,
    "writes neither compensated nor listed": unaccounted,
    "stuck runs": stuck,
    "event-log gaps and duplicates": log_faults,
    "compensations out of turn": misordered,
    "gated writes without approval": unapproved,
    "decisions by the wrong person": intrusions,
    "writes with the wrong value": wrong_values,
    "stale resolutions accepted": stale_resolutions,
    "untrue endings": untrue_endings,
}


def audit(scenario: Scenario, lineage: list[Story], acts: list[Act]) -> dict[str, list[str]]:
    """Judge each run of a lineage by all that the world had seen of the lineage up to that run."""
    found: dict[str, list[str]] = {name: [] for name in CHECKS}
    runs = set()
    for story in lineage:
        runs.add(story.view.id)
        told = replace(story, acts=[act for act in acts if act.run in runs or act.what in FAULTS])
        for name, check in CHECKS.items():
            found[name] += [one for one in check(scenario, told) if one not in found[name]]
    return found


def shared_locks(scenarios: dict[str, Scenario], acts: list[Act]) -> list[str]:
    """Attempts that ran at the same time under one lock. `scenarios` is by the id of each run."""
    known, found = calls(acts), []
    running: dict[str, tuple[str, Act]] = {}

    def lock_of(act: Act) -> str | None:
        call = known.get(act.key)
        return scenarios[act.run].locks().get(planned(call.data["cents"])) if call else None

    for act in acts:
        if act.what in LOST:
            running = {key: held for key, held in running.items() if held[1].pid != act.pid}
        elif act.what in ("return", "raise", "undo", "raise_undo"):
            running.pop(act.key, None)
        elif act.what in ("begin", "begin_undo") and (name := lock_of(act)):
            others = (other for held, other in running.values() if held == name and other.key != act.key)
            found += [f"{act.step} of {act.run} ran beside {one.step} of {one.run}" for one in others]
            running[act.key] = (name, act)
    return found
