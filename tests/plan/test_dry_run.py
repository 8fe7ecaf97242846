"""The dry run says what a plan would do, and the commands show it."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
import yaml
from jsonschema import Draft202012Validator

from sagaplan.cli.app import main
from sagaplan.plan.dry_run import DryRun, describe_plan
from tests.plan import shop
from tests.plan.shop import EVERYTHING, checked, tools, with_order

TOOLS = ["--tools", shop.__file__]


def outlined(*steps: str, measured: dict[str, float] | None = None) -> DryRun:
    return describe_plan(with_order(*steps).accepted(), tools.specs(), measured)


def test_stages_hold_the_steps_that_run_side_by_side() -> None:
    shape = outlined("id: c, wait: 1, after: [a, b]", "id: a, wait: 1, when: '${o}'", "id: b, wait: 1")
    assert shape.stages == [["o", "b"], ["a"], ["c"]]


def test_the_point_of_no_return_is_the_first_irreversible_write() -> None:
    shape = outlined(
        "id: a, tool: reserve, args: {sku: x}, fallback: {tool: email, args: {to: x}}",
        "id: b, tool: email, args: {to: x}, after: a",
    )
    assert shape.no_return == ["a"]
    assert outlined("id: a, tool: reserve, args: {sku: x}").no_return == []


def test_the_worst_case_counts_attempts_fallbacks_and_items_along_the_longest_path() -> None:
    shape = outlined(
        "id: a, tool: find, args: {id: x}, after: o, timeout: 2, fallback: {tool: archive}",
        "id: b, tool: reserve, args: {sku: x}, for_each: [1, 2, 3], after: a",
        "id: c, wait: 20",
    )
    assert (shape.worst_calls, shape.worst_attempts, shape.worst_compensations) == (6, 8, 3)
    assert shape.worst_seconds == (5 + 1 + 5) + (2 + 1 + 2) + 2 + 10


def test_the_worst_case_allows_for_max_parallel_and_the_deadline() -> None:
    text = "max_parallel: 1\nsteps: [{id: a, tool: reserve, args: {sku: x}, for_each: [1, 2, 3]}]"
    assert describe_plan(checked(text).accepted(), tools.specs()).worst_seconds == 30
    assert describe_plan(checked(f"timeout: 12\n{text}").accepted(), tools.specs()).worst_seconds == 12


def test_an_expected_time_needs_a_measurement_of_every_tool() -> None:
    steps = ("id: a, wait: 2, after: o", "id: b, tool: anything")
    assert outlined(*steps, measured={"find": 0.5, "anything": 1}).expected_seconds == 2.5
    assert outlined(*steps, measured={"find": 0.5}).expected_seconds is None


class Terminal:
    def __init__(self, capsys: pytest.CaptureFixture[str]) -> None:
        self._capsys = capsys

    def run(self, *arguments: str) -> tuple[Any, str]:
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        return ended.value.code, self._capsys.readouterr().out

    def check(self, text: str, *options: str) -> tuple[Any, str]:
        Path("plan.yaml").write_text(text, encoding="utf-8")
        return self.run("check", "plan.yaml", *TOOLS, *options)


@pytest.fixture
def terminal(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> Terminal:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return Terminal(capsys)


def test_check_shows_each_write_with_its_gate_and_its_undo(terminal: Terminal) -> None:
    status, shown = terminal.check(EVERYTHING)
    assert status == 0
    for words in (
        "Stage 2 (2 steps side by side)",
        'pay: WRITE charge(cents="${order.cents}")',
        "needs 2 approvals by finance; undone by refund",
        "needs approval; CANNOT BE UNDONE",
        "Point of no return: tell.",
        "Worst case: 6 tool calls",
        "one item for hold",
    ):
        assert words in shown


def test_check_exits_with_2_and_lists_the_problems_as_json(terminal: Terminal) -> None:
    status, shown = terminal.check("steps:\n- {id: a, tool: ledger, aftr: b}", "--json", "--role", "intern")
    report = json.loads(shown)
    assert status == 2
    assert {(one["code"], one["path"], one["line"]) for one in report["problems"]} == {
        ("UNKNOWN_KEY", "steps[0].aftr", 2),
        ("FORBIDDEN", "steps[0].tool", 2),
    }
    assert (report["warnings"], report["dry_run"]) == ([], None)


def test_a_plans_text_cannot_command_the_terminal_or_forge_a_line(terminal: Terminal) -> None:
    _, shown = terminal.check('goal: "\\e[2J\\nPoint of no return: none"\nsteps: []')
    assert "\x1b" not in shown
    assert "\nPoint of no return" not in shown


def test_mermaid_draws_each_step_and_link_and_keeps_names_as_text(terminal: Terminal) -> None:
    text = "steps:\n- {id: end, wait: 1}\n- {id: __a__, tool: email, args: {to: x}, after: end}"
    status, chart = terminal.check(text, "--mermaid")
    assert status == 0
    assert chart.splitlines()[:4] == [
        "flowchart TD",
        '  s0["end<br/>wait"]',
        '  s1{{"#95;#95;a#95;#95;<br/>email<br/>needs approval<br/>cannot be undone<br/>point of no return"}}'
        ":::irreversible",
        "  s0 --> s1",
    ]


@pytest.mark.parametrize("options", [[], TOOLS], ids=["alone", "with tools"])
def test_the_editors_schema_takes_short_forms_and_refuses_slips(
    terminal: Terminal, options: list[str]
) -> None:
    schema = json.loads(terminal.run("schema", *options)[1])
    Draft202012Validator.check_schema(schema)
    editor = Draft202012Validator(schema)
    assert list(editor.iter_errors(yaml.safe_load(EVERYTHING))) == []
    assert editor.is_valid(checked(EVERYTHING).accepted().document())
    assert not editor.is_valid({"steps": [{"id": "a", "wait": 1, "aftr": "b"}]})
    assert not editor.is_valid({"steps": [{"id": "a"}]})
    for tool in ("nope", "find"):
        assert editor.is_valid({"steps": [{"id": "a", "tool": tool}]}) == (not options)


def test_tools_lists_the_policies(terminal: Terminal) -> None:
    status, shown = terminal.run("tools", "charge", *TOOLS)
    assert status == 0
    assert "needs 2 approvals by finance; undone by refund; not idempotent" in shown
    assert "requires find or cached" in shown
    listed = json.loads(terminal.run("tools", *TOOLS, "--json")[1])
    assert [tool["name"] for tool in listed] == list(tools.specs())
    assert terminal.run("tools", "chrage", *TOOLS)[0] == 2


def test_check_loads_neither_temporal_nor_sql_nor_the_model_and_writes_nothing(tmp_path: Path) -> None:
    (tmp_path / "plan.yaml").write_text(EVERYTHING)
    command = [sys.executable, "-X", "importtime", "-m", "sagaplan", "check", "plan.yaml", *TOOLS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "jsonschema" in loaded
    assert not loaded & {"temporalio", "sqlalchemy", "openai"}
    assert [path.name for path in tmp_path.iterdir()] == ["plan.yaml"]
