import json
import threading
from pathlib import Path

import pytest

import sagaplan
from sagaplan import Plan
from sagaplan.cli import main
from sagaplan.project.config import load_config
from sagaplan.project.loading import Project
from sagaplan.testing import Http
from tests.planner.desk import METRICS, PLAN, step

FIX = step("fix", "set_config", key="pool", value="${metrics.waiting}")


@pytest.fixture
def cli(model, desk, tmp_path, monkeypatch, capsys):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    project = Project(desk.tools, tmp_path / "playbooks", load_config())
    monkeypatch.setattr("sagaplan.project.loading.load_project", lambda option: project)

    def invoke(*arguments: str) -> tuple[int, str, str]:
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        return exit.value.code, *capsys.readouterr()

    return invoke


def test_plan_shows_and_writes_a_plan_and_runs_nothing(cli, model, desk):
    model.add({"steps": [METRICS | {"args": {"service": "${inputs.name}"}}, FIX], "reasoning": "Red\x1b[31m"})
    status, out, _ = cli("plan", "Fix it", "--input", "name=cart", "--out", "fix.yaml")

    assert (status, desk.reads, desk.writes) == (0, [], [])
    assert "WRITE set_config" in out
    assert "\x1b" not in out
    assert Plan.load("fix.yaml").inputs == {"name": {"default": "cart"}}
    assert not Path(".sagaplan").exists()
    assert (cli("plan", "Fix it", "--out", "fix.yaml")[0], len(model.requests)) == (2, 1)


def test_plan_gives_one_json_value_however_it_ends(cli, model, monkeypatch):
    model.add(PLAN)
    model.otherwise = "No."
    status, out, _ = cli("plan", "Look", "--json")
    assert (status, json.loads(out)["plan"]["steps"], json.loads(out)["usage"]) == (0, [METRICS], model.usage)
    status, out, _ = cli("plan", "Look", "--json")
    assert (status, json.loads(out)["error"]["code"]) == (1, "INVALID_PLAN")
    monkeypatch.delenv("SAGAPLAN_MODEL")
    status, out, _ = cli("plan", "Look", "--json")
    assert (status, json.loads(out)["error"]["code"]) == (2, "NO_MODEL")


def test_save_keeps_the_way_that_worked_and_it_runs_again_with_no_model(settings, cli, model, desk):
    unreached = step("bounce", "restart", service="cart") | {"after": ["metrics"]}
    model.add(
        {
            "steps": [
                step("traces", "get_traces", service="cart"),
                step("l", "logs.search", query="${traces[0]}"),
            ]
        },
        {"action": "replan", "steps": [METRICS | {"reflect": True}, unreached]},
        {"action": "respond", "answer": "It is the pool.", "citations": ["metrics"]},
    )
    first = sagaplan.run("Why is {cart} slow?", desk.tools)
    assert cli("save", first.id)[0] == 0
    again = sagaplan.run("why is {CART} slow", desk.tools, playbooks="playbooks")

    assert (again.source, len(model.requests)) == ("playbook:why-is-cart-slow", 3)
    assert again.result == {"metrics": {"p95_ms": 900, "waiting": 31}}
    assert [one.id for one in again.steps] == ["metrics"]
    assert "--force" in cli("save", first.id)[2]
    assert "Only a completed run" in cli("save", sagaplan.run("Something else", desk.tools).id)[2]
    assert cli("save", "nothing")[0] == 2


def test_eval_scores_tools_arguments_and_references_and_runs_no_tool(cli, model, desk):
    @desk.tools.read
    def search_knowledge(query: str, limit: int) -> list[str]:
        desk.reads.append(query)
        return []

    own = {"name": "ping", "input_schema": {"type": "object"}}
    cases = [
        {"goal": "Exact, under other ids", "calls": [METRICS, FIX]},
        {"goal": "Repaired, and half right", "calls": [METRICS, FIX]},
        {"goal": "Never valid", "calls": [{"tool": "ping", "args": {"host": "a"}}], "tools": [own]},
    ]
    Path("cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    renamed = [step("b", "set_config", value="${a.waiting}", key="pool"), METRICS | {"id": "a"}]
    model.add(renamed, "Hm.", [METRICS, step("b", "set_config", key="heap", value="${metrics.p95_ms}")])
    model.otherwise = [METRICS]
    status, out, _ = cli("eval", "cases.jsonl", "--json", "--concurrency", "1")

    report = json.loads(out)
    assert (status, report["valid_at_first_draft"], report["valid_after_repair"]) == (0, 1, 2)
    assert report["f1"] == {"tools": round(8 / 9, 3), "arguments": round(6 / 9, 3), "references": 0.5}
    assert (report["errors"], report["usage"], desk.reads) == ({"INVALID_PLAN": 1}, model.usage, [])
    assert "Valid after repair    1" in cli("eval", "cases.jsonl", "--limit", "1")[1]


@pytest.mark.parametrize(
    "line", ["{", "[]", '{"goal": "x"}', '{"goal": "x", "calls": [{"tool": "t", "args": {"a": "${"}}]}']
)
def test_a_bad_case_is_named_by_its_line_before_any_model_call(cli, model, line):
    Path("cases.jsonl").write_text(f'{{"goal": "Fine", "calls": []}}\n{line}\n')
    status, _, error = cli("eval", "cases.jsonl")
    assert (status, "cases.jsonl, line 2" in error, model.requests) == (2, True, [])


def test_eval_plans_cases_at_once_and_reports_them_in_order(cli, model):
    together = threading.Barrier(4, timeout=60)

    def server(request):
        together.wait()
        return [step("a", "get_metrics", service=request["messages"][1]["content"].split()[2])]

    calls = [[step("a", "get_metrics", service=f"s{number}")] for number in range(8)]
    cases = [{"goal": f"s{number}", "calls": one} for number, one in enumerate(calls)]
    Path("cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    model.otherwise = server
    report = json.loads(cli("eval", "cases.jsonl", "--json")[1])
    assert ([score["id"] for score in report["scores"]], report["f1"]["arguments"]) == ([*range(1, 9)], 1)

    model.otherwise = Http(401, {"error": {"message": "Bad key"}})
    status, out, _ = cli("eval", "cases.jsonl", "--json")
    assert (status, json.loads(out)["error"]["code"]) == (1, "MODEL_ERROR")


def test_tools_shows_what_a_docstring_says_of_an_argument(cli, desk):
    @desk.tools.read
    def find(code: str) -> str:
        """Find a part.

        Args:
            code: As printed on the box.
        """

    assert cli("tools", "find")[1].count("As printed on the box.") == 1
