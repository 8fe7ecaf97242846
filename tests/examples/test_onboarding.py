import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml
from fastapi.testclient import TestClient

from sagaplan import ToolError
from sagaplan.project.loading import load_project
from sagaplan.temporal.ports import free_port
from tests.examples.copies import imported
from tests.examples.reader import Reader

HEADER = "name,email,manager,groups,licence\n"
ADA = "Ada,ada@example.com,grace@example.com,staff,office\n"


@pytest.fixture
def onboarding(tmp_path):
    with imported("onboarding", tmp_path) as module:
        yield module


@contextmanager
def listening(command, reader):
    """Run one of the README's servers, whose last word is its port."""
    words = command.replace("python", sys.executable, 1).split()
    with subprocess.Popen(words, cwd=reader.folder, env=os.environ | reader.env) as server:
        try:
            while True:
                assert server.poll() is None, f"{command} has stopped."
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", int(words[-1]))) == 0:
                        break
                time.sleep(0.1)
            yield
        finally:
            server.kill()


@pytest.mark.slow
def test_the_readme_onboards_one_person_and_leaves_nothing_of_the_other_two(reader):
    project = reader.init("onboarding")
    page = project / "README.md"
    text = page.read_text("utf-8")
    with ExitStack() as servers:
        reader.env["IT_URL"] = f"http://127.0.0.1:{(port := free_port())}"
        service, serve = re.search(r"```sh\n(.*?)```", text, re.S)[1].splitlines()
        servers.enter_context(listening(service.replace("8100", str(port)), reader))
        port = str(free_port())
        servers.enter_context(listening(serve.replace("8000", port), reader))
        page.write_text(text.replace(":8000", f":{port}"), "utf-8")

        reader.follow(page)

        assert reader.run("sagaplan check playbooks/onboard-person.yaml --json").json["warnings"] == []
        first = reader.run("sagaplan status monday --json")
        again = reader.run('sagaplan run "Onboard the people in hires.csv" --json', exits=3).json
    (ada,) = json.loads((project / "data/accounts.json").read_text("utf-8")).values()
    assert (sorted(ada["groups"]), ada["licence"], ada["welcomed"]) == (
        ["engineering", "staff"],
        "office",
        True,
    )
    assert first.json["result"]["onboarded"] == [{"email": "ada@example.com", "parcel": ada["parcel"]}]
    assert list(first.json["result"]["left_out"]) == ["bjorn@example.com", "jing@example.com"]
    assert ada["password"] not in first.out + reader.run("sagaplan events monday --json").out
    waiting = sorted(request["args"]["body"]["email"] for request in again["approvals"])
    assert waiting == ["bjorn@example.com", "jing@example.com"]


@pytest.mark.slow
def test_lost_replies_make_nothing_twice_and_a_failed_order_leaves_nothing(onboarding, saga, monkeypatch):
    project = Path.cwd()
    (project / "two.csv").write_text(HEADER + ADA + "Bo,bo@example.com,grace@example.com,,\n")
    monkeypatch.setenv("IT_URL", f"http://127.0.0.1:{(port := free_port())}")
    saga.lose_reply("it.createAccount", times=2)
    saga.lose_reply("it.joinGroup", times=1)
    saga.fail("it.orderLaptop", ToolError("Out of stock."))

    with listening(f"python service.py {port}", Reader(project)):
        tools = load_project(None).tools
        run = saga.run("Onboard the people in two.csv", tools, playbooks="playbooks", approve=True)

    assert run.result["left_out"] == dict.fromkeys(["ada@example.com", "bo@example.com"], "Out of stock.")
    assert (saga.calls.count("it.createAccount"), saga.calls.count("it.releaseLicence")) == (4, 1)
    assert json.loads((project / "data/accounts.json").read_text()) == {}


def test_the_service_has_the_documents_operations_and_a_repeat_changes_nothing(onboarding):
    import service

    paths = yaml.safe_load(Path("openapi.yaml").read_text())["paths"]
    described = {(path, method.upper()) for path in paths for method in paths[path] if method != "parameters"}
    assert described == {(route.path, *route.methods) for route in service.app.routes}

    client = TestClient(service.app, headers={"Authorization": f"Bearer {service.TOKEN}"})
    body = {"name": "Ada", "email": "ada@example.com", "manager": "grace@example.com"}
    first, repeat, other = (
        client.post("/accounts", json=body, headers={"Idempotency-Key": k}) for k in "aab"
    )
    assert (repeat.json(), other.status_code) == (first.json(), 409)
    group = f"/accounts/{first.json()['id']}/groups/staff"
    assert [client.put(group, headers={"Idempotency-Key": k}).status_code for k in "ccd"] == [204, 204, 409]
    assert [one["groups"] for one in client.get("/accounts").json()] == [["staff"]]
    assert client.get("/accounts", headers={"Authorization": "Bearer other"}).status_code == 401


@pytest.mark.parametrize(
    "content",
    [
        (HEADER + 'Zoë Li,zoe@example.com,omar@example.com,"staff, sales",\n').encode(),
        "\ufeffNew people\r\n\r\nLicense;Groups;Name;E-mail;Manager;Desk\r\n"
        ';"Staff; sales; staff"; Zoë  Li ;Zoe@Example.com;omar@example.com;4\r\n;;;;;\r\n'.encode(),
        (HEADER + "Zoë Li,zoe@example.com,omar@example.com,staff;sales,").replace(",", "\t").encode("utf-16"),
    ],
)
def test_every_form_of_the_file_reads_the_same(onboarding, content):
    Path("mine.csv").write_bytes(content)

    (hire,) = onboarding.read_hires("mine.csv")

    assert list(dict(hire).values()) == [
        "Zoë Li",
        "zoe@example.com",
        "omar@example.com",
        ["staff", "sales"],
        None,
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER, "no people"),
        (ADA, "No line of mine.csv names the columns"),
        (HEADER + ADA.replace("staff", "staff,sales"), "line 2 does not have the header's 5 cells"),
        (HEADER + ADA.replace("staff,", ""), "line 2 does not have the header's 5 cells"),
        (HEADER + ADA.replace("grace@example.com", "Grace"), "line 2: the manager 'Grace' is not an email"),
        (HEADER + ADA.replace("grace", "ADA"), "line 2: ada@example.com would approve their own"),
        (HEADER + ADA + ADA.replace("office", "studio"), "line 3: an earlier line also has"),
        (HEADER + '"' + ADA, "quote that is not closed"),
        (HEADER + ADA.replace("Ada", "Zoë"), "not UTF-8"),
        ((HEADER + ADA).encode("utf-16-le").decode(), "not UTF-8"),
        (ADA + HEADER + ADA.replace("ada", "bo"), "line 1 looks like a person"),
        (HEADER + '"' + ADA + ADA.replace("Ada", 'Bo"'), "line 3: the 'name' cell has several lines"),
        (HEADER + ADA.replace("staff", '"staff\nsales"'), "line 3: the 'groups' cell has several lines"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(onboarding, content, message):
    Path("mine.csv").write_text(content, "cp1252")

    with pytest.raises(ToolError, match=message):
        onboarding.read_hires("mine.csv")
