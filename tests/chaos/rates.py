"""One of the world's writes has a rate in the chaos run, which must hold through every fault."""

import json
from pathlib import Path

from tests.chaos.evidence import calls
from tests.chaos.faults import Fault
from tests.support.windows import most_within
from tests.support.workers import RATES_FILE
from tests.support.world import Act

TOOL, CALLS = "charge", 5
_WAKING_SECONDS = 2


def impose(folder: Path) -> None:
    (folder / RATES_FILE).write_text(json.dumps({TOOL: f"{CALLS}/s"}))


def exceeded(acts: list[Act], faults: list[Fault]) -> list[str]:
    """As the manual says, a worker that was frozen just before a call may make it late."""
    keys = {key for key, call in calls(acts).items() if call.data["tool"] == TOOL}
    thaws = [fault.mended for fault in faults if fault.kind == "freeze"]
    times = [
        act.at
        for act in acts
        if act.what in ("begin", "begin_undo")
        and act.key in keys
        and not any(abs(act.at - thaw) < _WAKING_SECONDS for thaw in thaws)
    ]
    most = most_within(times, 1)
    return [f"{TOOL} began {most} attempts in one second"] if most > CALLS else []
