"""Rewriting a scenario's flat steps with blocks, loops, callbacks and locks.

A rewritten step makes the same writes after the same steps, so the audit can go on reading the flat plan.
"""

import random
from typing import Any

from tests.support.world import COMPENSABLE

Step = dict[str, Any]

LOCKS = 10
"""All the runs of a campaign share this many names."""

_CALL_KEYS = ("tool", "args", "fallback")
_FAILS = {"id": "check", "value": "never", "after": ["write"], "assert": "false"}


def _split(step: Step, cents: str | None = None) -> tuple[Step, Step]:
    """The keys that stay on the block, and the write that goes inside it."""
    write = {"id": "write"} | {key: step[key] for key in _CALL_KEYS if key in step}
    if cents:
        write["args"] = write["args"] | {"cents": cents}
    return {key: value for key, value in step.items() if key not in _CALL_KEYS}, write


def plain_block(step: Step) -> Step:
    outer, write = _split(step)
    return outer | {"steps": [write]}


def block(rng: random.Random, step: Step) -> Step:
    outer, write = _split(step)
    inner = [{"id": "nested", "steps": [write]}] if rng.random() < 0.3 else [write]
    return outer | {"steps": inner, "keep": rng.random() < 0.25}


def callback(rng: random.Random, step: Step) -> Step:
    outer, write = _split(step)
    return outer | {"steps": [write, {"id": "confirmed", "receive": "A confirmation", "after": ["write"]}]}


def block_fallback(rng: random.Random, step: Step) -> Step:
    """The write is made, undone, and made again by the fallback."""
    outer, write = _split(step)
    if step["tool"] not in COMPENSABLE or "fallback" in step:
        return block(rng, step)
    return outer | {"steps": [write, _FAILS], "fallback": {"steps": [write | {"id": "again"}]}}


def item_left_out(rng: random.Random, step: Step) -> Step:
    outer, write = _split(step)
    check = _FAILS | {"assert": f"${{item != {rng.choice(step['for_each'])}}}"}
    return outer | {"steps": [write, check], "on_item_failure": "skip", "max_parallel": rng.randint(1, 3)}


def loop(rng: random.Random, step: Step) -> Step:
    amounts = step["for_each"]
    outer, write = _split(step, f"${{{amounts}[made]}}")
    if "fallback" in step:
        return block(rng, step)
    del outer["for_each"]
    steps = [{"id": "made", "value": "${previous ?? 0}"}, write]
    return outer | {
        "steps": steps,
        "result": "${made + 1}",
        "repeat_while": f"${{previous < {len(amounts)}}}",
    }


def rewrite(rng: random.Random, step: Step) -> Step:
    ways = [block, callback, block_fallback, *([item_left_out, loop] * 2 if "for_each" in step else [])]
    return rng.choice(ways)(rng, step)
