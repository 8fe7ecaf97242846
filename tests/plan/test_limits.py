"""Input past a limit is refused by name, and input at a limit is taken."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from sagaplan import Plan
from sagaplan.plan.dry_run import describe_plan
from sagaplan.plan.problems import InvalidPlan
from sagaplan.plan.transport import pack
from tests.plan.oversized import OVERSIZED
from tests.plan.shop import checked, codes, tools


def chain(length: int) -> list[dict[str, Any]]:
    return [{"id": f"s{n}", "wait": 1, "after": [f"s{n - 1}"] if n else []} for n in reversed(range(length))]


def nested(depth: int) -> Any:
    value: Any = 1
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize("name", OVERSIZED)
def test_an_oversized_file_is_refused_by_the_name_of_its_limit(name: str) -> None:
    make, words = OVERSIZED[name]
    report = checked(make())
    assert codes(report) == ["LIMIT"]
    assert words in report.problems[0].message


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_an_alias_bomb_is_refused_under_a_memory_cap(tmp_path: Path) -> None:
    (path := tmp_path / "bomb.yaml").write_text(OVERSIZED["alias bomb"][0]())
    program = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (512 << 20, 512 << 20))\n"
        "import sagaplan; sagaplan.Plan.load(sys.argv[1])"
    )
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert "over the limit of 1 MiB, aliases expanded" in done.stderr


def test_a_chain_of_a_thousand_steps_is_taken_and_one_more_is_not() -> None:
    plan = tools.check({"steps": chain(1000)}).accepted()
    assert len(describe_plan(plan, {}).stages) == 1000
    assert codes(tools.check({"steps": chain(1001)})) == ["LIMIT"]


def test_a_cycle_of_a_thousand_steps_gets_a_short_message() -> None:
    steps = chain(1000)
    steps[-1]["after"] = ["s999"]
    (problem,) = tools.check({"steps": steps}).problems
    assert problem.code == "CYCLE"
    assert len(problem.message) < 300


def test_nesting_is_taken_up_to_fifty() -> None:
    assert tools.check({"steps": [], "result": nested(49)}).ok
    assert codes(tools.check({"steps": [], "result": nested(50)})) == ["LIMIT"]
    assert (
        "limit of 50"
        in tools.check({"steps": [], "result": f"${{inputs ?? {nested(60)}}}"}).problems[0].message
    )


def test_literal_items_count_as_calls_across_steps() -> None:
    many = {"id": "a", "tool": "take", "args": {"count": "${item}"}, "for_each": [1] * 10_000}
    assert tools.check({"steps": [many]}).ok
    assert codes(tools.check({"steps": [many, {"id": "b", "wait": 1}]})) == ["LIMIT"]


def test_shared_and_circular_python_data_is_refused() -> None:
    circular: list[Any] = []
    circular.append(circular)
    shared: Any = "x" * 1000
    for _ in range(40):
        shared = [shared, shared]
    for result in (circular, shared, "货" * 400_000):
        plan = Plan(steps=[], result=result)
        assert codes(tools.check(plan)) == ["LIMIT"]
        with pytest.raises(InvalidPlan, match="limit"):
            pack(plan)


def test_a_flood_of_problems_is_cut_short_and_says_so() -> None:
    report = tools.check({"steps": chain(100), "result": [f"${{t{n}}}" for n in range(3000)]})
    assert len(report.problems) == 1001
    assert "Only the first 1,000" in report.problems[-1].message
