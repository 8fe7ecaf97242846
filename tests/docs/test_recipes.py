"""Each recipe runs from the text of docs/recipes.md, and has the effects that the page describes."""

import json
import re
import threading
import time
from contextlib import ExitStack
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx2
import pytest

from tests.support.windows import most_within

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs/recipes.md"
PREAMBLE, *SECTIONS = PAGE.read_text(encoding="utf-8").split("\n## ")
READY = r"The worker is ready|(?:Serving|running) on http://(127\.0\.0\.1:\d+)\s"
OSLO = ZoneInfo("Europe/Oslo")


class Cook:
    """Follows a recipe as a `Reader` does, and also acts on two kinds of block that a `Reader` only reads.

    An `sh` block starts a server on a free port, in place of the last one. A `diff` block changes tools.py.
    """

    def __init__(self, reader, servers):
        self.reader, self.address, self._servers = reader, None, servers
        self._read(PREAMBLE)

    def follow(self, heading):
        for part in re.split(r"(```(?:sh|diff)\n.*?```)", section(heading), flags=re.DOTALL):
            first, *lines = part.splitlines() or [""]
            if first == "```sh":
                self._serve(lines[0])
            elif first == "```diff":
                self.edit(*("\n".join(line[1:] for line in lines if line[0] == sign) for sign in "-+"))
            else:
                self._read(part.replace("127.0.0.1:8000", str(self.address)))

    def copy_files(self, heading):
        """Save a recipe's files, and run none of its commands."""
        self._read("\n".join(re.findall(r"```\w+ title=.*?```", section(heading), re.DOTALL)))

    def edit(self, old, new):
        tools = self.files("tools.py")["tools"]
        assert tools.count(old) == 1
        self.reader.write("tools.py", tools.replace(old, new))

    def files(self, pattern):
        return {path.stem: path.read_text() for path in self.reader.folder.glob(pattern)}

    def only_run(self):
        """The project's one run, once it has ended."""
        (run,) = self.reader.run("sagaplan list --json").json
        return self.reader.run(f"sagaplan status {run['id']} --wait --json").json

    def _read(self, text):
        self.reader.write("part.md", text)
        self.reader.follow(self.reader.folder / "part.md")

    def _serve(self, command):
        self._servers.close()
        if command != "sagaplan worker":
            command = f"{command.removesuffix(' --port 8000')} --port 0"
        self.address = self._servers.enter_context(self.reader.serving(command, READY))[1]


def section(heading):
    (found,) = (text for text in SECTIONS if text.startswith(heading))
    return found


@pytest.fixture
def cook(reader):
    with ExitStack() as servers:
        yield Cook(reader, servers)


@pytest.fixture
def crm(reader):
    """A service that refuses the first request for customer 3. Gives each request's customer and time."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            number = int(self.path.removeprefix("/customers/"))
            refuse = number == 3 and number not in dict(requests)
            requests.append((number, time.monotonic()))
            self.send_response(429 if refuse else 200)
            self.send_header("Retry-After", "3")
            self.end_headers()
            self.wfile.write(json.dumps({"number": number}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        reader.env["CRM_URL"] = f"http://127.0.0.1:{server.server_port}"
        yield requests
        server.shutdown()


def test_all_the_recipes_fit_in_one_folder_and_pass_the_check_without_warnings(cook, reader):
    for text in SECTIONS:
        cook.copy_files(text)

    plans = cook.files("*.yaml")
    assert len(plans) == PAGE.read_text(encoding="utf-8").count("```yaml")
    for plan in plans:
        assert reader.run(f"sagaplan check {plan}.yaml --json").json["warnings"] == []


def test_only_the_item_that_failed_is_rolled_back(cook):
    cook.follow("Roll back")

    assert cook.files("*.account").keys() == cook.files("*.licence").keys() == {"ana", "cy"}
    run = cook.only_run()
    assert run["result"]["onboarded"] == ["ana", "cy"]
    assert [one["item"] for one in run["result"]["failed"]] == ["bo"]
    assert [one["item"] for one in run["failed_items"]] == ["bo"]
    assert [step["id"] for step in run["steps"] if step["status"] == "compensated"] == ["people[1].account"]


def test_a_rollout_restores_the_bad_batch_and_a_retry_continues_from_it(cook, reader):
    cook.follow("Roll out")

    versions = {host: text.strip() for host, text in cook.files("*.version").items()}
    assert versions == {"a": "v2", "b": "v2", "c": "v1", "d": "v1", "e": "v1"}
    steps = reader.run("sagaplan status rollout-1 --json", exits=1).json["steps"]
    calls = [step for step in steps if step["tool"] == "install" and step["total"] is None]
    statuses = {call["args"]["host"]: call["status"] for call in calls}
    assert statuses == {"a": "done", "b": "done", "c": "compensated", "d": "compensated"}

    cook.edit('host != "d"', "True")
    reader.write("a.version", "left alone")
    reader.run("sagaplan retry rollout-1")
    assert cook.files("*.version") == {"a": "left alone"} | dict.fromkeys("bcde", "v2")


def test_pagination_reads_each_ticket_once(cook):
    cook.follow("Read every page")

    assert cook.only_run()["result"] == list(range(25))


def test_a_webhook_gives_the_run_its_result(cook):
    cook.follow("Wait for a webhook")

    assert cook.files("*.url")["webhook"].startswith(f"http://{cook.address}/callbacks/")
    assert cook.only_run()["result"] == "P1"


def test_the_schedule_is_set_for_four_in_oslo_and_reports_on_yesterday(cook, reader):
    before = datetime.now(OSLO)
    cook.follow("Run a plan on a cron")

    assert cook.only_run()["status"] == "completed"
    (day,) = cook.files("*.report")
    assert day in {str(now.date() - timedelta(days=1)) for now in (before, datetime.now(OSLO))}
    (schedule,) = reader.run("sagaplan schedule list --json").json
    times = [datetime.fromisoformat(text).astimezone(OSLO) for text in schedule["next_times"][:2]]
    assert [f"{one:%H:%M}" for one in times] == ["04:00", "04:00"]
    assert times[1].date() - times[0].date() == timedelta(days=1)


def test_the_service_sees_no_more_than_the_rate_and_gets_the_pause_that_it_asks_for(cook, crm):
    cook.follow("Stay under a rate")

    assert cook.only_run()["result"] == [{"number": number} for number in range(12)]
    assert len(crm) == 13
    assert most_within([at for _, at in crm], 1) <= 5
    refused, repeated = (at for number, at in crm if number == 3)
    assert repeated - refused >= 3


def test_a_secret_reaches_its_tool_and_is_neither_shown_nor_stored(cook, reader, settings):
    cook.follow("Pass a secret")

    password = cook.files("password.txt")["password"]
    assert re.fullmatch("[0-9a-f]{64}", password)
    assert password not in json.dumps(cook.only_run())
    stored = b"".join(path.read_bytes() for path in settings.home.rglob("*") if path.is_file())
    assert b"set_password" in stored
    assert password.encode() not in stored


def test_a_run_that_waits_through_a_deploy_pays_with_the_new_code(cook):
    cook.follow("Deploy while")

    assert cook.files("payment.txt") == {"payment": "900 EUR"}


def test_doctor_names_the_waiting_run_if_the_new_parameter_has_no_default(cook, reader):
    cook.copy_files("Deploy while")
    reader.run("sagaplan run --plan pay.yaml --id pay-1", exits=3)

    cook.edit("cents: int", "cents: int, currency: str")
    assert "pay-1" in reader.run("sagaplan doctor").out
    cook.edit("currency: str", 'currency: str = "EUR"')
    assert "pay-1" not in reader.run("sagaplan doctor").out


def test_a_fastapi_application_runs_a_repeated_request_once(cook):
    cook.copy_files("Roll back")
    cook.follow("Embed sagaplan")

    with httpx2.Client(base_url=f"http://{cook.address}/teams", timeout=60, trust_env=False) as http:
        assert http.put("/sales", json=["ana", "bo"]).json() == cook.only_run()["id"]
        assert http.get("/sales").json()["result"]["onboarded"] == ["ana"]
        assert http.put("/sales", json=["cy"]).status_code == 422
        assert http.get("/unknown").status_code == 404
    assert cook.files("*.account").keys() == {"ana"}


def test_a_langchain_tool_starts_a_payment_that_a_person_approves(cook):
    cook.copy_files("Deploy while")
    cook.follow("Use sagaplan from LangChain")

    assert cook.files("payment.txt") == {"payment": "900"}
