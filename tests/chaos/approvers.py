"""Only one person may decide about the gated write in the chaos run, and two others try to."""

import json
from pathlib import Path

from tests.support.workers import GATE_FILE

APPROVER = "erik"
REQUESTER = "dana"
"""She is named as an approver too, so only `not_requester` keeps her out."""
OUTSIDERS = (REQUESTER, "mallory")


def impose(folder: Path) -> None:
    (folder / GATE_FILE).write_text(json.dumps({"by": [REQUESTER, APPROVER], "not_requester": True}))
