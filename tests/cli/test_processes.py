"""What only a real process shows: signals, pipes and descriptors."""

import json
import os
import signal

import pytest

from sagaplan.settings import Settings
from sagaplan.temporal.server import EmbeddedServer
from tests.cli.shell import CHARGE, SHIP
from tests.support.servers import TemporalServer

SLOW = {"id": "charge", "tool": "charge", "args": {"cents": 5, "slowly": True}}
THEN = {"id": "then", "tool": "charge", "args": {"cents": 6}, "after": ["charge"]}


def read_until(stream, text):
    assert any(text in one for one in stream), f"It ended without saying {text!r}."


def test_json_is_alone_on_standard_output_when_a_tool_prints(shell):
    out, err = shell.spawn(*shell.plan({"id": "a", "tool": "noisy"}), "--json").communicate()

    assert json.loads(out)["status"] == "completed"
    assert "from a tool" in err and "from its child" in err


def test_a_closed_pipe_neither_stops_a_run_nor_gives_a_traceback(shell):
    for arguments in (shell.plan(CHARGE, THEN), ["events", shell.id, "--json"]):
        process = shell.spawn(*arguments)
        process.stdout.close()
        assert process.stderr.read() == ""
    assert shell.ledger == ["charge 5", "charge 6"]


def test_sigterm_lets_a_workers_write_finish(shell):
    worker = shell.spawn("worker")
    shell(*shell.plan(SLOW, THEN), "--detach")
    read_until(worker.stdout, "is ready")
    shell.until_noted("charge 5")

    worker.terminate()
    read_until(worker.stdout, "Stopping")
    shell.touch("release")

    assert worker.wait() == 0
    assert shell("resume", shell.id).status == 0
    assert shell.ledger == ["charge 5", "charge 6"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_without_temporal_sigterm_ends_a_server_once_its_write_is_recorded(offline, monkeypatch, fault):
    with TemporalServer() as temporal:
        monkeypatch.setenv("TEMPORAL_ADDRESS", temporal.address)
        server = offline.spawn("serve", "--port", "0")
        offline(*offline.plan(SLOW), "--detach")
        offline.until_noted("charge 5")
        os.kill(temporal.pid, fault)

        server.terminate()
        read_until(server.stderr, "only running writes are waited for")
        offline.touch("release")

        assert "Traceback" not in server.stderr.read()
        assert server.wait() == 0
        temporal.kill()
        temporal.start()
        assert offline("resume", offline.id).status == 0
        assert offline.ledger == ["charge 5"]


def test_ctrl_c_leaves_the_run_alive_and_a_second_stops_at_once(shell):
    process = shell.spawn(*shell.plan(SLOW))
    shell.until_noted("charge 5")

    process.send_signal(signal.SIGINT)
    read_until(process.stdout, f"sagaplan resume {shell.id}")
    read_until(process.stdout, f"sagaplan cancel {shell.id}")
    process.send_signal(signal.SIGINT)

    assert process.wait() == 130
    assert "Traceback" not in process.stderr.read()
    assert shell("status", shell.id, "--json").json["status"] == "running"


def test_a_waiting_run_survives_kill_9_of_its_worker_and_of_temporal(offline):
    worker = offline.spawn("worker")
    offline(*offline.plan(CHARGE, SHIP), "--detach")
    assert offline("status", offline.id, "--wait").status == 3

    worker.kill()
    worker.wait()
    EmbeddedServer(Settings.load()).find().process.kill()

    assert offline("approve", offline.id, "ship", "--json").json["outcome"] == "queued"
    assert offline("resume", offline.id).status == 0
    assert offline.ledger == ["charge 5", "ship 'home' 1 None"]


def test_with_json_logs_a_worker_writes_nothing_but_records(shell, monkeypatch):
    monkeypatch.setenv("SAGAPLAN_LOG_FORMAT", "json")
    broken, worker = shell.spawn("worker", "--tools", "absent.py"), shell.spawn("worker")
    assert any("is ready" in json.loads(one)["message"] for one in worker.stderr)

    worker.terminate()

    assert "The worker has stopped." in [json.loads(one)["message"] for one in worker.stderr]
    assert (worker.stdout.read(), worker.wait()) == ("", 0)
    assert (json.loads(broken.stderr.read())["level"], broken.wait()) == ("ERROR", 2)


def test_with_json_logs_a_server_writes_nothing_but_records(shell, monkeypatch):
    monkeypatch.setenv("SAGAPLAN_LOG_FORMAT", "json")
    broken = shell.spawn("serve", "--port", "0", "--role", "requester")
    server = shell.spawn("serve", "--port", "0", "--no-worker")
    assert any("Serving on http://127.0.0.1:" in json.loads(one)["message"] for one in server.stderr)

    server.terminate()

    assert all(json.loads(one)["level"] for one in server.stderr)
    assert (server.stdout.read(), server.wait()) == ("", 0)
    assert (json.loads(broken.stderr.read())["level"], broken.wait()) == ("ERROR", 2)
