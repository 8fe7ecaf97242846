"""How often the check is right on NesTools, how its cost grows with a plan, and how fast it refuses.

Run from the checkout: python -m benchmarks.check_accuracy
"""

import gc
import random
import resource
import sys
import time
from collections import Counter
from typing import Any

from sagaplan import Toolbox
from sagaplan.plan.check import check_parsed
from sagaplan.plan.loader import from_text
from sagaplan.plan.model import Plan
from tests.plan.oversized import OVERSIZED
from tests.support import nestools
from tests.support.mutations import mutants
from tests.support.public_data import public_data


def accuracy() -> bool:
    rng = random.Random(0)
    tasks, refused = nestools.tasks(), 0
    made: Counter[str] = Counter()
    missed: Counter[str] = Counter()
    for task in tasks:
        tools = nestools.toolbox(task)
        refused += not tools.check(nestools.plan(task)).ok
        for mutant in mutants(task, rng):
            made[mutant.kind] += 1
            missed[mutant.kind] += mutant.code not in {one.code for one in tools.check(mutant.plan).problems}
    print(f"Gold plans refused: {refused} of {len(tasks)}")
    print(f"Wrong plans passed, or refused for another reason: {missed.total()} of {made.total()}")
    for kind, count in made.items():
        print(f"  {kind}: {missed[kind]} of {count}")
    return not refused and not missed.total()


def growth() -> None:
    tools = Toolbox()
    number = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 0}}, "required": ["n"]}
    tools.add("read", _echo, input_schema=number, output_schema=number, effect="read")
    tools.add("write", _echo, input_schema=number, output_schema=number, effect="write", requires=["read"])
    for shape in ("chain", "fan"):
        small, large = (_per_step(tools, _plan(shape, size)) for size in (100, 1000))
        print(f"{shape}: {small:.0f} µs a step at 100 steps, {large:.0f} µs at 1,000 ({large / small:.2f}x)")


def _echo(**args: Any) -> Any:
    return args


def _plan(shape: str, size: int) -> dict[str, Any]:
    steps: list[dict[str, Any]] = [{"id": "s0", "tool": "read", "args": {"n": 1}}]
    for index in range(1, size):
        source = f"${{s{index - 1 if shape == 'chain' else 0}.n}}"
        tool = "write" if index % 2 else "read"
        steps.append({"id": f"s{index}", "tool": tool, "args": {"n": source}, "when": f"{source} > 0"})
    return {"steps": steps}


def _per_step(tools: Toolbox, plan: dict[str, Any]) -> float:
    times = []
    for _ in range(15):
        gc.collect()
        start = time.process_time()
        tools.check(plan).accepted()
        times.append(time.process_time() - start)
    return sorted(times)[len(times) // 2] / len(plan["steps"]) * 1e6


def refusals() -> None:
    texts = {name: make() for name, (make, _) in OVERSIZED.items()}
    texts["half a million values, then an alias of them"] = f"result: [&a [{'1,' * 500_000}], *a]"
    for name, text in texts.items():
        start = time.process_time()
        (problem,) = check_parsed(from_text(Plan, text), {}).problems
        print(f"{name}: {problem.code} after {(time.process_time() - start) * 1000:.0f} ms")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (512 << 20, 512 << 20))
    refusals()
    growth()
    public_data("nestools", sys.exit)
    sys.exit(0 if accuracy() else 1)
