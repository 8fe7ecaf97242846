import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.shell import CHARGE, SHIP

HOSTILE = "[bold]a[/] \x1b]0;title\x07\x1b[2J\u202e\nRun forged completed."
REFUSE = {"id": "check", "tool": "refuse", "after": ["charge"]}


def test_a_piped_run_stops_for_a_person_and_its_printed_commands_finish_it(shell):
    waiting = shell(*shell.plan(CHARGE, SHIP), "--tools", "tools.py")

    assert waiting.status == 3
    shown = [line.strip() for line in waiting.out.splitlines()]
    assert shown[shown.index("Arguments:") + 1 :][:3] == [
        'to: "home"  (default)',
        "boxes: 1  (default)",
        "memo: null  (default)",
    ]
    assert "CANNOT be undone" in waiting.out
    assert shell("status", shell.id).status == 3
    assert [one["step"] for one in shell("approvals", "--json").json] == ["ship"]
    (shell.folder / "sagaplan.toml").unlink()
    assert shell(*waiting.offered("Approve")).status == 0
    assert shell(*waiting.offered("Go on with it")).status == 0
    assert shell.ledger == ["charge 5", "ship 'home' 1 None"]
    assert shell("approve", shell.id, "ship", "--json").json["outcome"] == "repeat"
    assert shell("reject", shell.id, "ship").status == 1


def test_a_failed_run_says_what_was_compensated_and_can_be_retried(shell):
    failed = shell(*shell.plan(CHARGE, REFUSE))

    assert failed.status == shell("status", shell.id).status == 1
    assert "Compensated: charge\n  Still in effect, or may be: nothing" in failed.out
    shell.touch("mended")
    again = shell("retry", shell.id, "--json")
    assert (again.status, again.json["retry_of"]) == (0, shell.id)
    assert shell.ledger == ["charge 5", "refund 5", "charge 5"]
    assert [run["status"] for run in shell("list", "--json").json] == ["completed", "failed"]
    assert [run["id"] for run in shell("list", "--status", "failed", "--json").json] == [shell.id]
    assert (
        shell("resume", again.json["id"], "--json").json == shell("status", again.json["id"], "--json").json
    )


def test_on_failure_continue_lists_the_writes_as_standing(shell):
    failed = shell(*shell.plan(CHARGE, REFUSE), "--on-failure", "continue", "--actor", "dana")

    assert "Compensated: nothing\n  Still in effect, or may be: charge" in failed.out
    assert shell("status", shell.id, "--json").json["actor"] == "dana"


def test_inputs_are_read_by_their_declared_types(shell):
    inputs = {"version": {"type": "string"}, "count": {"type": "integer"}, "dry": {"type": "boolean"}}
    run = shell.plan(
        {"id": "a", "wait": 0}, inputs=inputs, result={name: f"${{inputs.{name}}}" for name in inputs}
    )

    ran = shell(*run, "--input", "version=110", "--input", "count=007", "--input", "dry=no", "--json")

    assert ran.json["result"] == {"version": "110", "count": 7, "dry": False}


def test_hostile_text_stays_text(shell):
    steps = [
        {"id": "a", "tool": "echo", "args": {"value": {HOSTILE: HOSTILE}}},
        {"id": "b", "tool": "ship", "args": {"to": HOSTILE}, "after": ["a"]},
        {"id": "c", "tool": "refuse", "args": {"message": HOSTILE}, "after": ["b"]},
    ]
    commands = [
        shell.plan(*steps, goal=HOSTILE),
        ["approvals"],
        ["approve", shell.id, "b", "--by", "\x1b[2J", "--reason", HOSTILE],
        *([name, shell.id] for name in ("resume", "status", "events")),
        ["list"],
    ]
    for command in commands:
        ran = shell(*command)
        printed = (ran.out + ran.err).split("\n")
        assert all(one.isprintable() and not one.lstrip().startswith("Run forged") for one in printed)
        assert command[0] == "approve" or "[bold]a[/]" in ran.out


def test_a_long_for_each_prints_few_lines(shell):
    ran = shell(
        *shell.plan({"id": "each", "tool": "echo", "for_each": [*range(12)], "args": {"value": "${item}"}})
    )

    assert "12 items: 12 done" in ran.out
    assert len(ran.out.splitlines()) < 24
    assert len(shell("status", shell.id).out.splitlines()) < 12


def test_detach_needs_only_a_name_and_says_that_no_worker_polls(shell):
    (shell.folder / "sagaplan.toml").write_text(f'name = "{shell.id}"\n')

    started = shell(*shell.plan(CHARGE), "--detach")

    assert (started.status, started.out) == (0, f"{shell.id}\n")
    assert "No worker is polling" in started.err
    assert shell("status", shell.id).status == 0
    assert "No worker is polling" in shell("cancel", shell.id).out
    assert shell("resume", shell.id, "--tools", "tools.py", "--json").json["status"] == "cancelled"
    assert shell.ledger == []


def test_resume_refuses_another_toolbox(shell):
    shell(*shell.plan(CHARGE), "--detach")
    (shell.folder / "sagaplan.toml").write_text('name = "other"\ntools = "tools.py"\n')

    assert shell("resume", shell.id, "--json").json["error"]["code"] == "WRONG_TOOLBOX"


def test_a_playbook_answers_a_goal_with_no_model(shell):
    (shell.folder / "playbooks").mkdir()
    (shell.folder / "playbooks/pay.yaml").write_text(
        "matches: ['pay {cents}']\ninputs: {cents: {type: integer}, memo: {type: string}}\n"
        "steps: [{id: pay, tool: charge, args: {cents: '${inputs.cents}'}}]\nresult: ${inputs.memo}\n"
    )

    ran = shell("run", "pay 7", "--input", "memo=true")

    assert (ran.status, shell.ledger) == (0, ["charge 7"])
    assert "from the playbook 'pay'" in ran.out
    assert 'Result: "true"' in ran.out


@pytest.mark.parametrize(
    ("arguments", "code", "hint"),
    [
        (["run", "Do something"], "NO_MODEL", "sagaplan run --plan FILE"),
        (["run"], "BAD_INPUT", "--plan FILE"),
        (["run", "plan.json"], "BAD_INPUT", "sagaplan run --plan plan.json"),
        (["run", "do", "something"], "USAGE", "in quotes"),
        (["run", "--plan", "plan.json", "--input", "a=1", "b=2"], "BAD_INPUT", "its own --input"),
        (["run", "x", "--tools", "plan.json"], "BAD_TOOLS", "no Python file"),
        (["--tools", "tools.py", "list"], "USAGE", "Options follow the command"),
        (["run", "--plna", "x"], "USAGE", "--plan"),
        (["run", "x", "--input", "novalue"], "BAD_INPUT", "NAME=VALUE"),
        (["run", "x", "--budget", "token=5"], "BAD_INPUT", "tokens"),
        (["run", "--plan", "plan.json"], "INVALID_PLAN", "charge"),
        (["status"], "USAGE", "sagaplan status --help"),
        (["status", "nobody"], "UNKNOWN_RUN", "sagaplan list"),
        (["events", "nobody"], "UNKNOWN_RUN", "sagaplan list"),
        (["list", "--status", "done"], "BAD_INPUT", "completed"),
        (["resolve", "a", "b", "undo"], "USAGE", "abandon"),
        (["statsu"], "USAGE", "status"),
    ],
)
def test_bad_input_exits_2_with_one_json_value_and_starts_nothing(offline, arguments, code, hint):
    offline.plan({"id": "a", "tool": "chrage"})

    ran = offline(*arguments, "--json")

    assert (ran.status, ran.json["error"]["code"]) == (2, code)
    assert hint in ran.err
    assert offline("list", "--json").json == []
    assert offline("down", "--json").json["stopped"] is False


def test_an_unexpected_fault_has_no_traceback(offline, monkeypatch):
    monkeypatch.setattr("sagaplan.cli.app.load_dotenv", lambda: 1 / 0)

    ran = offline("list")

    assert ran.status == 1
    assert "ZeroDivisionError" in ran.err and "Traceback" not in ran.err


@pytest.mark.parametrize(
    ("launcher", "command"), [("worker.py", "worker"), ("starter.py", "run"), ("-msagaplan", "[OPTIONS]")]
)
def test_help_loads_no_heavy_library(launcher, command):
    words = [sys.executable, "-X", "importtime", launcher, "--help"]
    ran = subprocess.run(words, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert f"sagaplan {command}" in ran.stdout
    assert not [name for name in ("temporalio", "sqlalchemy", "openai") if f" {name}\n" in ran.stderr]


def test_a_mistyped_goal_is_shown_the_nearest_patterns(offline):
    assert "playbook" not in offline("run", "Rember to call").err
    (folder := offline.folder / "playbooks").mkdir()
    patterns = ["Ship {what}", "Bill {what}", "Audit {what}", "Remember to {what}"]
    playbook = {"matches": patterns, "inputs": {"what": {"type": "string"}}, "steps": [CHARGE]}
    (folder / "one.json").write_text(json.dumps(playbook))
    (folder / "broken.yaml").write_text("steps: [")

    error = offline("run", "Rember to call", "--json").json["error"]

    said = error["message"].splitlines()
    assert said[:2] == ["No playbook matches this goal. The nearest patterns:", "  Remember to {what}"]
    assert "broken.yaml is left out" in said[4]
    assert (error["code"], said[-1].startswith("No model is configured")) == ("NO_MODEL", True)


def test_help_lists_the_panels_and_their_commands_in_the_order_of_use(offline):
    shown = offline("--help").out

    panels = ["Options", "Start here", "Run", "Read", "Steer", "Plans and tools", "Operate"]
    assert re.findall(r"─ (\w[\w ]*) ─", shown) == panels
    assert re.findall(r"─╮\n│ (\w+)", shown) == ["demo", "run", "status", "approve", "check", "doctor"]
