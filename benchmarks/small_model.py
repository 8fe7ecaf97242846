"""A check of the wiring against whatever model the environment names, on NesTools tasks.

    python -m benchmarks.small_model cases 30 > cases.jsonl    # then: sagaplan eval cases.jsonl
    python -m benchmarks.small_model runs 10                   # goals through real runs

The tools only give back sample values, so nothing that the model invents is reached.

The manual's figures are from llama.cpp, with SAGAPLAN_MODEL_MAX_TOKENS=400 and `eval --concurrency 1`.
"""

import json
import sys
from collections import Counter

import sagaplan
from tests.support import nestools
from tests.support.public_data import public_data


def case(task: nestools.Task) -> dict[str, object]:
    return {
        "id": task["test_id"],
        "goal": task["task"],
        "calls": nestools.plan(task).document()["steps"],
        "tools": [tool.spec.model_dump(exclude={"policy"}) for tool in nestools.toolbox(task)],
    }


def runs(tasks: list[nestools.Task]) -> None:
    endings: Counter[str] = Counter()
    for task in tasks:
        tools = nestools.toolbox(task, name=f"nestools-{task['test_id']}")
        outcome = sagaplan.run(task["task"], tools, budget=sagaplan.Budget(model_calls=6))
        ending = outcome.status
        if error := outcome.error:
            ending = " ".join(filter(None, [ending, error.code, error.details.get("fault")]))
        endings[ending] += 1
        print(task["test_id"], ending, f"{len(outcome.steps)} steps", outcome.usage, flush=True)
    print(dict(endings))


def main() -> None:
    if len(sys.argv) != 3 or sys.argv[1] not in ("cases", "runs") or not sys.argv[2].isdigit():
        sys.exit(__doc__)
    public_data("nestools", sys.exit)
    tasks = nestools.tasks()[: int(sys.argv[2])]
    if sys.argv[1] == "runs":
        runs(tasks)
    else:
        print("\n".join(json.dumps(case(task)) for task in tasks))


if __name__ == "__main__":
    main()
