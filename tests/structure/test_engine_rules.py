"""The rules that keep the engine readable, checked on the source."""

import ast
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from sagaplan.engine import machine
from sagaplan.engine.ids import CallPath
from sagaplan.engine.nodes.state import Node, ToolCall
from sagaplan.plan.check import ignored
from sagaplan.plan.parts import KIND_KEYS, Step, StepKind

ROOT = Path(__file__).parents[2]
SOURCES = {
    path.relative_to(ROOT / "sagaplan").as_posix(): path.read_text(encoding="utf-8")
    for path in (ROOT / "sagaplan").rglob("*.py")
    if "examples" not in path.parts
}
STATUSES = {"status", "compensation", "phase", "rollback"}
TABLES = [machine.FORWARD, machine.COMPENSATION, machine.STEP, machine.STEP_ROLLBACK, machine.SCOPE]

ID_PARSING = re.compile(
    r"""(?:partition|split|startswith|endswith|index|find)\(f?["'](?:\{\w+\})?[\[\]]["']"""
    r"""|(?:step|call|id|name)\b[\w)"' ]*\.(?:r?partition|r?split)\(["']/["']"""
    r"""|["'][\[/]["'] (?:not )?in [\w.]*(?:step|call|id|name)\b"""
    r"""|\[0-9a-f\]\{16\}|\[\\\[/\]"""
)


def status_assignments(source):
    """The lines that set a status, directly or by copying a model."""
    for node in ast.walk(ast.parse(source)):
        sets = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr in STATUSES
        copies = isinstance(node, ast.keyword) and node.arg == "update" and "'status'" in ast.unparse(node)
        if sets or copies:
            yield node.lineno


def test_no_status_is_assigned_outside_the_machine():
    assigning = {name for name, source in SOURCES.items() if any(status_assignments(source))}
    assert assigning == {"engine/machine.py"}


def test_no_id_is_parsed_outside_its_type():
    parsing = {name for name, source in SOURCES.items() if ID_PARSING.search(source)}
    # These read the brackets of a reference, of a pattern and of a model's JSON.
    assert parsing - {"plan/expr/plain.py", "plan/patterns.py", "planner/reply_parser.py"} == {
        "engine/ids.py"
    }


@pytest.mark.parametrize(
    "code",
    ['call.partition("[")[0]', '"/" in call.id', 'call.endswith("]")', 'row.step.startswith(f"{name}[")'],
)
def test_the_usual_ways_to_parse_an_id_would_be_noticed(code):
    assert ID_PARSING.search(code)


@pytest.mark.parametrize(
    "text", ["ship", "发货-2", "ship[30]", "study/2.1", "study[3]/12.16", "all[1].b.study/2.1"]
)
def test_an_id_reads_back_as_it_was_written(text):
    path = CallPath.parse(text)
    assert (path.id, path.names[0]) == (text, re.match(r"[\w-]+", text)[0])


@pytest.mark.parametrize("table", TABLES, ids=lambda table: type(next(iter(table))).__name__)
def test_every_status_can_be_reached_and_can_lead_to_a_final_one(table):
    def reachable(start):
        found = [start]
        for status in found:
            found += [target for target in dict.fromkeys(table[status].values()) if target not in found]
        return found

    first = next(iter(table))
    assert set(reachable(first)) == set(type(first))
    assert all(any(not table[end] for end in reachable(status)) for status in table)


def test_an_illegal_move_raises_and_changes_nothing():
    node = Node(CallPath("pay"), ToolCall("charge"), machine.NodeStatus.DONE)
    with pytest.raises(machine.IllegalTransition, match="pay cannot run while it is done"):
        machine.move(node, machine.Trigger.RUN)
    assert node.status is machine.NodeStatus.DONE


@pytest.mark.slow
def test_mypy_reports_a_kind_of_step_or_event_that_a_match_leaves_out(tmp_path):
    (tmp_path / "partial.py").write_text(
        "from sagaplan.engine.events import RunEvent, StepDone\n"
        "from sagaplan.plan.checked import AskStep, CheckedStep, TaskStep, ToolStep\n"
        "def of_step(step: CheckedStep) -> None:\n"
        "    match step:\n"
        "        case ToolStep() | TaskStep() | AskStep(): pass\n"
        "def of_event(event: RunEvent) -> None:\n"
        "    match event:\n"
        "        case StepDone(): pass\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(tmp_path / "partial.py")]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    step, event = [line for line in said.splitlines() if "[exhaustive-match]" in line]
    assert ("WaitStep" in step, "RunStarted" in event) == (True, True)


def test_each_kind_of_step_has_a_key_and_each_key_that_is_filled_in_makes_a_dependency():
    assert set(KIND_KEYS.values()) == set(get_args(StepKind))
    filled = [
        key for key, rules in ignored.KEYS[Step].items() if {ignored._filled, ignored._conditions} & {*rules}
    ]
    assert len(filled) > 10
    for key in filled:
        value = {"a": "${other}"} if key in ("args", "returns", "inputs") else "${other}"
        assert Step.model_validate({"id": "one", key: value}).needs() == ["other"], key
