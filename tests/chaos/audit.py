"""Holding each run to the promises, on the world's evidence."""

from collections.abc import Callable, Iterator

from tests.chaos.scenarios import Scenario
from tests.support.rig import Story
from tests.support.world import COMPENSABLE, GATED, IDEMPOTENT, Act

Check = Callable[[Scenario, Story], Iterator[str]]
"""A story's acts here include the deaths of workers."""


def _acts_of(story: Story, step: str) -> list[Act]:
    return [act for act in story.acts if act.step == step or act.what == "killed"]


def _in_effect(story: Story) -> set[str]:
    last = {act.step: act.what for act in story.acts if act.what in ("effect", "undo")}
    return {step for step, what in last.items() if what == "effect"}


def repeated(scenario: Scenario, story: Story) -> Iterator[str]:
    """An attempt may follow one that said it had no effect. One in doubt takes idempotency or an order."""
    for step, tool in scenario.writes().items():
        last, state, ordered = None, "fresh", False
        for act in _acts_of(story, step):
            if act.what == "begin":
                may_repeat = tool in IDEMPOTENT or ordered
                if not (state == "fresh" or (state == "in doubt" and may_repeat)):
                    yield f"{step} ({tool}) began again while {state}"
                elif last and last.key != act.key:
                    yield f"{step} ({tool}) began again under another key"
                last, state, ordered = act, "running", False
            elif act.what == "ordered_retry":
                ordered = True
            elif act.what == "begin_undo":
                state = "compensated"
            elif last and act.pid == last.pid and state in ("running", "finished"):
                # A worker that dies just after a write has returned may not have recorded it.
                ends = {"return": "finished", "killed": "in doubt", "raise": "in doubt"}
                state = "fresh" if act.data.get("clean") else ends.get(act.what, state)


def unaccounted(scenario: Scenario, story: Story) -> Iterator[str]:
    for step in sorted(_in_effect(story).difference(story.view.standing)):
        yield f"{step} is in effect, and not listed as standing"


def stuck(scenario: Scenario, story: Story) -> Iterator[str]:
    if not story.view.ended:
        last = [f"{event.at:%H:%M:%S} {event.type} {event.step or ''}" for event in story.events[-3:]]
        yield f"it is still {story.view.status}, after {last}: {story.statuses} {story.view.notes}"


def log_faults(scenario: Scenario, story: Story) -> Iterator[str]:
    if story.view.ended:
        yield from story.log_faults()


def misordered(scenario: Scenario, story: Story) -> Iterator[str]:
    """A compensation waits for every running attempt, and for the compensations of the steps after it."""
    running: dict[str, int] = {}
    undone: set[str] = set()
    for act in story.acts:
        step = act.step.partition("[")[0]
        if act.what == "killed":
            running = {call: pid for call, pid in running.items() if pid != act.pid}
        elif act.what in ("return", "raise", "undo", "raise_undo"):
            running.pop(act.step, None)
        elif act.what == "begin":
            running[act.step] = act.pid
        elif act.what == "begin_undo":
            if act.step in running:
                yield f"the compensation of {act.step} overtook a running attempt"
            if early := undone & scenario.upstream(step):
                yield f"{sorted(early)} were compensated before {act.step}"
            running[act.step] = act.pid
            undone.add(step)


def unapproved(scenario: Scenario, story: Story) -> Iterator[str]:
    approved = set()
    for act in story.acts:
        if act.what == "approved":
            approved.add((act.step, act.data["cents"]))
        elif (
            act.what == "begin"
            and act.data["tool"] == GATED
            and (act.step, act.data["cents"]) not in approved
        ):
            yield f"{act.step} ran without approval of its arguments"


def untrue_endings(scenario: Scenario, story: Story) -> Iterator[str]:
    status, writes, in_effect = story.view.status, scenario.writes(), _in_effect(story)
    if status == "completed" and (missing := writes.keys() - in_effect):
        yield f"it completed without {sorted(missing)}"
    rolled_back = status == "cancelled" or (
        status == "failed" and scenario.plan["on_failure"] == "compensate"
    )
    left = {step for step in in_effect if writes[step] in COMPENSABLE} - set(story.steps("ordered_abandon"))
    if rolled_back and left:
        yield f"it rolled back without compensating {sorted(left)}"
    if story.view.ended and story.view.error and story.view.error.code in ("TERMINATED", "INTERNAL"):
        yield f"it ended with {story.view.error.code}: {story.view.error.message}"


CHECKS: dict[str, Check] = {
    "repeated writes": repeated,
    "writes neither compensated nor listed": unaccounted,
    "stuck runs": stuck,
    "event-log gaps and duplicates": log_faults,
    "compensations out of turn": misordered,
    "gated writes without approval": unapproved,
    "untrue endings": untrue_endings,
}
