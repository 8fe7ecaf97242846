"""Random plans, and what a person does to each."""

import random
from dataclasses import dataclass
from typing import Any

from tests.support.world import GATED, WRITES

_TROUBLES = {"none": 74, "flaky": 7, "crash": 6, "refuse": 5, "flaky_undo": 5, "no_undo": 3}
_ON_FAILURE = {"compensate": 8, "continue": 1, "pause": 1}


@dataclass(frozen=True)
class Scenario:
    plan: dict[str, Any]
    cancel_after: float | None
    approves: bool
    short_history: bool
    """The run continues as new every few steps."""

    def upstream(self, step_id: str) -> set[str]:
        direct = next(step["after"] for step in self.plan["steps"] if step["id"] == step_id)
        return set(direct).union(*map(self.upstream, direct))

    def writes(self) -> dict[str, str]:
        """The tool of each call that is a write."""
        return {
            step["id"] + item: step["tool"]
            for step in self.plan["steps"]
            if step.get("tool") in WRITES
            for item in [f"[{index}]" for index in range(len(step.get("for_each", ())))] or [""]
        }


def scenario(seed: int, number: int) -> Scenario:
    rng = random.Random(f"{seed}/{number}")
    steps = [_step(rng, index) for index in range(rng.randint(3, 7))]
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


def _step(rng: random.Random, index: int) -> dict[str, Any]:
    earlier = [f"s{at}" for at in range(index)]
    step: dict[str, Any] = {"id": f"s{index}", "after": rng.sample(earlier, min(index, rng.randint(1, 2)))}
    if index and rng.random() < 0.2:
        return step | rng.choice([{"tool": "look"}, {"wait": round(rng.uniform(0.1, 2), 1)}])
    args = {
        "cents": rng.randint(1, 9999),
        "seconds": round(rng.uniform(0.1, 1.5), 2),
        "trouble": _pick(rng, _TROUBLES),
    }
    step |= {"tool": _pick(rng, {tool: 1 if tool == GATED else 2 for tool in WRITES}), "args": args}
    if rng.random() < 0.2:
        step["for_each"] = rng.sample(range(1, 9999), rng.randint(2, 4))
        args["cents"] = "${item}"
    return step


def _pick(rng: random.Random, weights: dict[str, int]) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]
