import json
from pathlib import Path

from sagaplan import Plan, examples
from sagaplan.testing import ScriptedModel


def pool_size(run):
    return json.loads(Path(f".sagaplan/demos/{run}/data/checkout/config.json").read_text())["db.pool_size"]


def test_a_demo_left_waiting_outlasts_another_and_finishes_by_its_printed_commands(shell):
    before = set(shell.folder.iterdir())
    waiting = shell("demo")
    run = waiting.offered("Approve")[1]
    assert (waiting.status, pool_size(run)) == (3, 8)
    assert "No model is configured" in waiting.out

    other = shell("demo", "--yes", "--json").json
    assert other["result"]["p95_ms_after"] < 300 < other["result"]["p95_ms_before"]
    assert (pool_size(other["id"]), pool_size(run)) == (40, 8)

    shell(*waiting.offered("Approve"))
    assert (shell(*waiting.offered("Go on with it")).status, pool_size(run)) == (0, 40)
    assert {path.name for path in set(shell.folder.iterdir()) - before} <= {".sagaplan"}


def test_a_fix_that_does_not_verify_is_undone_and_a_configured_model_writes_the_plan(shell, monkeypatch):
    plan = Plan.load(Path(examples.__file__).with_name("incident") / "playbooks/slow-service.yaml").document()
    plan["steps"][-1]["within"] = 1
    with ScriptedModel({name: plan[name] for name in ("inputs", "steps", "result")}) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        ran = shell("demo", "--yes", "--fail-verify", "--json")

    assert (ran.status, ran.json["source"], ran.json["error"]["step"]) == (1, "model", "verify")
    assert {step["id"]: step["status"] for step in ran.json["steps"]}["revert"] == "compensated"
    assert (ran.json["standing"], pool_size(ran.json["id"])) == ([], 8)
