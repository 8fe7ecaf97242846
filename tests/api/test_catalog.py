"""What a person is told before they start a run: playbooks, the model and a plan's inputs."""

import pytest
import yaml
from pydantic import SecretStr

from tests.api.browser import on_sqlite
from tests.api.desk import MAIL, PAY
from tests.support.fixtures import SLOW, STUCK

pytestmark = on_sqlite

GREET = """
matches: ["greet {name}"]
inputs:
  name: {type: string}
  version: {type: string, default: 1.10}
steps:
  - {id: echo, tool: echo, args: {text: "${inputs.name} ${inputs.version}"}}
result: ${echo}
"""


async def test_a_person_is_offered_the_playbooks_that_they_can_run_as_listed(desk, tmp_path):
    (folder := tmp_path / "books").mkdir()
    (folder / "greet.yaml").write_text(GREET)
    (folder / "clerks.yaml").write_text("steps: [{id: books, tool: books}]")
    (folder / "broken.yaml").write_text("steps: [")
    await desk.serve(playbooks=folder)

    names = [one["name"] for one in (await desk.get("requester", "/v1/playbooks")).json()]
    [greet] = (await desk.get("approver", "/v1/playbooks")).json()

    assert names == ["clerks", "greet"]
    assert greet["inputs"] == {"name": {"type": "string"}, "version": {"type": "string", "default": "1.10"}}
    started = await desk.post("approver", "/v1/runs", {"plan": greet["plan"], "inputs": {"name": "Ana"}})
    ended = await desk.run(started.json()["id"]).result()
    assert (ended.goal, ended.result) == ("Playbook greet", "Ana 1.10")


async def test_the_server_says_whether_it_has_a_model(model, bare, monkeypatch):
    assert (await bare.get(None, "/v1/me")).json()["has_model"]
    monkeypatch.delenv("SAGAPLAN_MODEL")
    assert not (await bare.get(None, "/v1/me")).json()["has_model"]


@pytest.mark.parametrize(
    ("given", "codes"),
    [({}, []), ({"inputs": {}}, ["MISSING_INPUT"]), ({"inputs": {"name": "a", "nme": 1}}, ["UNKNOWN_INPUT"])],
)
async def test_the_check_covers_the_inputs_if_it_is_given_any(bare, given, codes):
    report = (await bare.post(None, "/v1/check", {"plan": GREET, **given})).json()
    assert (report["ok"], [one["code"] for one in report["problems"]]) == (not codes, codes)
    assert list(report["inputs"]) == ["name", "version"]


@pytest.mark.parametrize("pattern", [SLOW, "(a{999}){999}"])
async def test_a_default_that_costs_too_much_to_match_is_a_problem_like_any_other(bare, hurry, pattern):
    plan = {"inputs": {"x": {"type": "string", "pattern": pattern, "default": STUCK}}, "steps": []}
    report = (await bare.post(None, "/v1/check", {"plan": plan})).json()
    assert ({one["code"] for one in report["problems"]}, report["inputs"]) == ({"LIMIT"}, plan["inputs"])


async def test_a_runs_plan_has_its_real_inputs_with_secrets_masked(bare):
    await bare.hire()
    bare.settings = bare.settings.model_copy(update={"secret_key": SecretStr("ab" * 32)})
    await bare.serve()
    await bare.work()
    inputs = {"cents": {"default": 1}, "note": {"default": "hi"}, "pin": {"type": "string", "secret": True}}
    given = {"cents": 9000, "pin": "swordfish"}
    run = await bare.start("requester", PAY, MAIL, plan={"inputs": inputs}, inputs=given, review=True)
    await run.wait()

    response = await bare.get("requester", f"/v1/runs/{run.id}/plan")

    plan = response.json()
    assert plan["inputs"] == {"cents": 9000, "note": "hi", "pin": "**********"}
    assert (plan["defaults"], plan["review"]) == (["note"], True)
    assert yaml.safe_load(plan["yaml"]) == {"inputs": inputs, "steps": [PAY, MAIL]}
    assert "swordfish" not in response.text


async def test_every_body_has_an_example_that_its_route_takes(bare):
    paths = (await bare.get(None, "/openapi.json")).json()["paths"]
    bodies = {path: one.get("post", {}).get("requestBody") for path, one in paths.items() if "/v1/" in path}
    for path in filter(bodies.get, bodies):
        example = bodies[path]["content"]["application/json"]["example"]
        # A chat would wait for a worker, and a schedule would outlive the test.
        if path not in ("/v1/chat/completions", "/v1/schedules"):
            response = await bare.post(None, path.format(run="none"), example)
            assert response.status_code in (200, 201, 404), response.text
