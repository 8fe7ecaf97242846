"""Random plans, and what the person and the planner do with each.

A scenario starts as a plain graph of steps, and each of `FEATURES` may then change it. To cover a new plan
feature, add a function to that list.

Every write of a scenario has an amount of its own, and the audit knows a write only by that amount. So it
need not know how calls are named, or which step of which revision of which run came to make the write.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tests.chaos import nesting, rates
from tests.support.world import GATED, WRITES

Step = dict[str, Any]

EDIT = 10_000
"""What an approver adds to an amount. Every planned amount is smaller."""

_TROUBLES = {"none": 74, "flaky": 7, "crash": 6, "refuse": 5, "flaky_undo": 5, "no_undo": 3}
_ON_FAILURE = {"compensate": 8, "continue": 1, "pause": 1}


@dataclass
class Scenario:
    plan: dict[str, Any]
    cancel_after: float | None = None
    approves: bool = True
    """Whether the person approves in the first run. In a retry they always do."""
    short_history: bool = False
    """The run continues as new every few steps."""
    edits: bool = False
    """The person adds `EDIT` to each amount that they approve."""
    previews: bool = False
    """The person sends an edit without a vote, and approves the new request afterwards."""
    intruders: bool = False
    """People who may not decide approve each request first."""
    retries: list[bool] = field(default_factory=list)
    """One entry for each time that the person would retry: whether `verify` passes in that run."""
    planner_repeats: bool = False
    """The first draft of each revision repeats a write that stands."""
    scheduled: bool = False
    """The first run is started by a firing of a schedule, which a worker carries out."""
    rewritten: dict[str, Step] = field(default_factory=dict)
    """By id, the blocks that take the place of flat steps when the plan is started."""

    @property
    def started_plan(self) -> dict[str, Any]:
        return self.plan | {"steps": [self.rewritten.get(step["id"], step) for step in self.steps]}

    def locks(self) -> dict[int, str]:
        """By amount, the lock under which each write must be made and compensated."""
        return {cents: step["lock"] for step in self.steps if "lock" in step for cents in amounts(step)}

    @property
    def steps(self) -> list[Step]:
        return self.plan["steps"]

    def writes(self) -> dict[int, set[int]]:
        """The amount of each planned write, with the amounts of all the writes that come before it."""
        through: dict[str, set[int]] = {}
        writes = {}
        for step in self.steps:
            before = set().union(*(through[name] for name in step["after"]))
            writes |= dict.fromkeys(amounts(step), before)
            through[step["id"]] = before.union(amounts(step))
        return writes


def amounts(step: Step) -> list[int]:
    if step.get("tool") not in WRITES:
        return []
    return step.get("for_each") or [step["args"]["cents"]]


def planned(cents: int) -> int:
    """The amount that the plan gave, whether or not it has been edited."""
    return cents % EDIT


def scenario(seed: int, number: int) -> Scenario:
    made = _plain(random.Random(f"{seed}/{number}"), number)
    for feature in FEATURES:
        # With a generator for each, a new feature does not change what the others draw.
        feature(random.Random(f"{seed}/{number}/{feature.__name__}"), made)
    return made


def _plain(rng: random.Random, number: int) -> Scenario:
    unused = iter(rng.sample(range(1, EDIT), 100))
    steps = [_step(rng, index, unused) for index in range(rng.randint(3, 7))]
    if number % 3 == 0:
        # A failure at the very end leaves the most to compensate.
        steps.append({"id": "last", "tool": "verify", "after": [step["id"] for step in steps]})
    plan = {"steps": steps, "on_failure": _pick(rng, _ON_FAILURE)}
    if rng.random() < 0.1:
        plan["timeout"] = round(rng.uniform(2, 15), 1)
    return Scenario(
        plan,
        cancel_after=rng.uniform(0, 8) if rng.random() < 0.2 else None,
        approves=rng.random() < 0.8,
        short_history=number % 4 == 0,
    )


def _step(rng: random.Random, index: int, unused: Iterator[int]) -> Step:
    earlier = [f"s{at}" for at in range(index)]
    step: Step = {"id": f"s{index}", "after": rng.sample(earlier, min(index, rng.randint(1, 2)))}
    if index and rng.random() < 0.2:
        return step | rng.choice([{"tool": "look"}, {"wait": round(rng.uniform(0.1, 2), 1)}])
    args = {
        "cents": next(unused),
        "seconds": round(rng.uniform(0.1, 1.5), 2),
        "trouble": _pick(rng, _TROUBLES),
    }
    step |= {"tool": _pick(rng, {tool: 1 if tool == GATED else 2 for tool in WRITES}), "args": args}
    if rng.random() < 0.2:
        step["for_each"] = [next(unused) for _ in range(rng.randint(2, 4))]
        args["cents"] = "${item}"
    return step


def _pick(rng: random.Random, weights: dict[str, int]) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]


def _some_write(rng: random.Random, made: Scenario) -> Step:
    return rng.choice([step for step in made.steps if amounts(step)])


def rated_items(rng: random.Random, made: Scenario) -> None:
    """The items of a step ask at once for turns under a rate that all the runs share."""
    lists = [step for step in made.steps if "for_each" in step]
    if lists and rng.random() < 0.3:
        rng.choice(lists)["tool"] = rates.TOOL


def paused_items(rng: random.Random, made: Scenario) -> None:
    """Several items of one step need attention at once, and the first `fail` ends the run under the rest."""
    lists = [step for step in made.steps if "for_each" in step]
    if lists and rng.random() < 0.1:
        made.plan["on_failure"] = "pause"
        rng.choice(lists)["args"]["trouble"] = "refuse"


def twice_in_doubt(rng: random.Random, made: Scenario) -> None:
    """A write needs attention a second time, when a stale order to retry would repeat its effect."""
    if rng.random() < 0.15:
        step = _some_write(rng, made)
        step["tool"], step["args"]["trouble"] = "ship", "drop"


def replans(rng: random.Random, made: Scenario) -> None:
    if made.plan["on_failure"] == "compensate" and rng.random() < 0.35:
        made.plan["on_failure"] = "replan"
        made.planner_repeats = rng.random() < 0.5
        _some_write(rng, made)["args"]["trouble"] = "refuse"
        if rng.random() < 0.3:
            rng.choice(made.steps)["reflect"] = True


def edits(rng: random.Random, made: Scenario) -> None:
    """The approver edits, and a gated write may then fail over to a fallback that must keep the edit."""
    made.edits = rng.random() < 0.3
    if made.edits and rng.random() < 0.7:
        step = _some_write(rng, made)
        step["tool"], step["args"]["trouble"] = GATED, "refuse_gated"
        own_arguments = {"tool": rng.choice(WRITES), "args": step["args"] | {"trouble": "none"}}
        step["fallback"] = rng.choice([own_arguments, {"tool": rng.choice(["charge", "reserve", "ship"])}])


def deciders(rng: random.Random, made: Scenario) -> None:
    made.previews, made.intruders = rng.random() < 0.5, rng.random() < 0.3


def retries(rng: random.Random, made: Scenario) -> None:
    made.retries = rng.choices([[], [True], [False, True]], [5, 4, 1])[0]


def schedules(rng: random.Random, made: Scenario) -> None:
    made.scheduled = rng.random() < 0.1


def locks(rng: random.Random, made: Scenario) -> None:
    if rng.random() < 0.3 and any(map(amounts, made.steps)):
        _some_write(rng, made)["lock"] = f"shared-{rng.randrange(nesting.LOCKS)}"


def blocks(rng: random.Random, made: Scenario) -> None:
    if rng.random() < 0.5:
        writes = [step for step in made.steps if amounts(step)]
        chosen = [step for step in writes if "for_each" in step or rng.random() < 0.4]
        made.rewritten = {step["id"]: nesting.rewrite(rng, step) for step in chosen}


FEATURES: list[Callable[[random.Random, Scenario], None]] = [
    rated_items,
    paused_items,
    twice_in_doubt,
    replans,
    edits,
    deciders,
    retries,
    schedules,
    locks,
    blocks,
]
