import asyncio
import json
import logging

import pytest

from sagaplan import Retry, ToolError
from sagaplan.errors import SetupError
from sagaplan.telemetry import logs

log = logging.getLogger("shop")
FORGERY = "x\n2026-01-01T00:00:00.000Z ERROR sagaplan: forged\r\x1b[2J\x9b\u2028\u202e\ud800"


async def test_what_a_tool_logs_carries_its_run_and_step_and_ordinary_failures_stay_quiet(
    tools, start, capsys, monkeypatch
):
    monkeypatch.setenv("SAGAPLAN_LOG_FORMAT", "json")
    logs.configure()
    hanging, stopped = asyncio.Event(), asyncio.Event()

    @tools.read(inline=True)
    async def quick(n: int) -> None:
        log.info("quick %d", n)

    @tools.write(approval=False)
    def threaded() -> None:
        log.warning("threaded")

    @tools.read
    async def hang() -> None:
        hanging.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    @tools.read(retry=Retry(attempts=2, delay=0.01))
    async def broken() -> None:
        await hanging.wait()
        raise ToolError("No stock.", retry=True)

    run = await start(
        [
            {"id": "a", "tool": "quick", "for_each": [0, 1], "args": {"n": "${item}"}},
            {"id": "b", "tool": "threaded", "after": ["a"]},
            {"id": "c", "tool": "hang", "after": ["b"]},
            {"id": "d", "tool": "broken", "after": ["b"]},
        ]
    )
    await run.result()
    await stopped.wait()
    log.info("outside")

    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    own = {line["message"]: (line.get("run"), line.get("step")) for line in lines if line["logger"] == "shop"}
    assert own == {
        "quick 0": (run.id, "a[0]"),
        "quick 1": (run.id, "a[1]"),
        "threaded": (run.id, "b"),
        "outside": (None, None),
    }
    assert [line["tool"] for line in lines if "No stock." in line["message"]] == ["broken", "broken"]
    assert [line for line in lines if "exception" in line] == []


@pytest.mark.parametrize("form", ["text", "json"])
def test_no_text_can_forge_a_record_or_drive_the_terminal(form, capsys, monkeypatch):
    monkeypatch.setenv("SAGAPLAN_LOG_FORMAT", form)
    logs.configure()

    # Pytest's own handlers would keep the raw text, and xdist cannot send a lone surrogate.
    ours = [one for one in logging.root.handlers if not type(one).__module__.startswith("_pytest")]
    with monkeypatch.context() as patch:
        patch.setattr(logging.root, "handlers", ours)
        logging.getLogger(FORGERY).error(FORGERY, exc_info=ValueError(FORGERY))

    first, *rest = capsys.readouterr().err.removesuffix("\n").split("\n")
    assert "forged" in first
    assert all(line.isprintable() for line in (first, *rest))
    assert all(line.startswith("  | ") for line in rest)
    assert form == "text" or json.loads(first)["message"] == FORGERY


def test_a_fault_that_the_sdk_reports_keeps_its_traceback(capsys):
    logs.configure()
    extra = {"__temporal_error_identifier": "ActivityFailure"}

    for error in (asyncio.CancelledError(), KeyError("a bug")):
        logging.getLogger("temporalio.activity").warning("Failed", exc_info=error, extra=extra)

    printed = capsys.readouterr().err
    assert printed.count("Failed") == 1
    assert "KeyError: 'a bug'" in printed


def test_the_level_is_the_variables_and_configuring_twice_prints_once(capsys, monkeypatch):
    monkeypatch.setenv("SAGAPLAN_LOG_LEVEL", "debug")
    logs.configure("ERROR")
    logs.configure("ERROR")

    log.debug("shown")
    logging.getLogger("httpx2").info("GET with a key in its address")

    out, err = capsys.readouterr()
    assert (out, [line.split(" ", 1)[1] for line in err.splitlines()]) == ("", ["DEBUG shop: shown"])


@pytest.mark.parametrize("variable", ["SAGAPLAN_LOG_FORMAT", "SAGAPLAN_LOG_LEVEL"])
def test_a_wrong_setting_is_named(variable, monkeypatch):
    monkeypatch.setenv(variable, "loud")

    with pytest.raises(SetupError, match=variable):
        logs.configure()
