"""Connectors in whole runs, on Temporal."""

import pytest

from sagaplan import File
from sagaplan.connectors import calculator_tools, file_tools
from tests.connectors.desk import Desk, children_naming
from tests.support.fixtures import until

BY_ID = {"tool": "close_ticket", "args": {"id": "${result.id}"}}


def failing_after(*steps):
    return {"id": "last", "tool": "calculate", "args": {"expression": "1 / 0"}, "after": list(steps)}


@pytest.fixture
def desk(tmp_path):
    yield Desk(tmp_path, over_http=False)
    assert not children_naming(tmp_path)


async def test_a_failed_run_closes_its_ticket_and_restores_its_files(desk, tools, start, tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    old = bytes(range(256)) * 400
    (root / "chart.png").write_bytes(old)
    tools.include(desk.tools(tools={"open_ticket": {"compensate": BY_ID}})).include(calculator_tools())
    tools.include(file_tools(root=root, tools={"write": {"approval": {"when": '".md" in ${args.path}'}}}))

    @tools.read
    def draw() -> File:
        return File("chart.png", b"\x89PNG")

    note = {"path": "new/note.md", "content": "ticket ${ticket.id}"}
    run = await start(
        [
            {"id": "ticket", "tool": "desk.open_ticket", "args": {"title": "Down"}},
            {"id": "draw", "tool": "draw"},
            {"id": "chart", "tool": "files.write", "args": {"path": "chart.png", "content": "${draw}"}},
            {"id": "note", "tool": "files.write", "args": note, "after": ["chart"]},
            failing_after("note"),
        ]
    )
    (request,) = (await run.wait()).approvals
    assert request.prepared["preview"].endswith("+ticket 7")
    assert (root / "chart.png").read_bytes() == b"\x89PNG"
    await run.approve(request.request, by="dana")
    outcome = await run.result()

    assert (outcome.status, outcome.error.code, outcome.standing) == ("failed", "BAD_EXPRESSION", [])
    assert [call["args"] for call in desk.calls("close_ticket")] == [{"id": "7"}]
    assert {path.name: path.read_bytes() for path in root.iterdir()} == {"chart.png": old}


async def test_a_write_that_answers_with_an_error_is_sent_once_and_waits_for_a_person(desk, tools, start):
    tools.include(desk.tools(tools={"open_ticket": {"compensate": BY_ID}}))

    run = await start([{"id": "ticket", "tool": "desk.open_ticket", "args": {"title": "fail"}}])
    await until(run, "attention_needed")

    assert (await run.status()).standing == ["ticket"]
    assert (len(desk.calls("open_ticket")), desk.calls("close_ticket")) == (1, [])
