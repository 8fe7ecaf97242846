"""A saga on an OpenAPI service, with no Python: sagaplan.toml, a plan file and the command."""

import pytest

from tests.connectors.service import NUMBER, TEXT, Scripted, document, fields, operation, parameter

PATHS = {
    "/pets": {"post": operation("addPet", body=fields("name", name=TEXT), result=fields("id", id=NUMBER))},
    "/pets/{id}": {
        "delete": operation("deletePet", parameter("id", "path", NUMBER)),
        "trace": operation("echo"),
    },
    "/pets/{id}/vet": {"get": operation("findVet", parameter("id", "path", NUMBER))},
}
PROJECT = """\
name = "%s"

[http.pets]
openapi = "%s/openapi.json"
base_url = "%s/v1"
headers = { Authorization = "Bearer ${PETS_TOKEN}" }

[http.pets.tools.addPet]
compensate = { tool = "deletePet", args = { id = "${result.id}" } }
"""
PLAN = """\
steps:
  - {id: pet, tool: pets.addPet, args: {body: {name: Rex}}}
  - {id: vet, tool: pets.findVet, args: {id: "${pet.id}"}}
"""


@pytest.fixture
def pets(shell, monkeypatch):
    monkeypatch.setenv("PETS_TOKEN", "open-sesame")
    (shell.folder / "tools.py").unlink()
    with Scripted(shell.folder) as service:
        (shell.folder / "sagaplan.toml").write_text(PROJECT % (shell.id, service.origin, service.origin))
        service.answer(200, document(PATHS))
        yield service


def run(shell, plan):
    (shell.folder / "plan.yaml").write_text(plan)
    return shell("run", "--plan", "plan.yaml", "--id", shell.id, "--json")


def test_a_plan_creates_a_pet_and_its_rollback_deletes_it(shell, pets, caplog):
    pets.answer(201, {"id": 7})
    pets.answer(404, {"error": "no vet"})

    ran = run(shell, PLAN)

    assert (ran.json["status"], ran.json["error"]["code"], ran.json["standing"]) == ("failed", "HTTP_404", [])
    assert [(seen.method, seen.path, seen.body) for seen in pets.seen[1:]] == [
        ("POST", "/v1/pets", b'{"name":"Rex"}'),
        ("GET", "/v1/pets/7/vet", b""),
        ("DELETE", "/v1/pets/7", b""),
    ]
    assert {seen.headers["Authorization"] for seen in pets.seen} == {"Bearer open-sesame"}
    assert "Leaving out 'echo'" in caplog.text


def test_misspelt_fields_are_refused_before_anything_is_sent(shell, pets):
    ran = run(shell, PLAN.replace("name:", "nme:").replace("pet.id", "pet.idd"))

    assert ran.status and len(pets.seen) == 1
    assert "Did you mean 'name'" in ran.out + ran.err and "Did you mean 'id'" in ran.out + ran.err
