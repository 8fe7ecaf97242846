"""The typical duration of each tool, kept in a small file so that a dry run need not open the store."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from sagaplan.plan import limits
from sagaplan.settings import Settings


def _file(settings: Settings) -> Path:
    return settings.home.expanduser() / "durations.json"


def load(settings: Settings) -> dict[str, float]:
    """Return the durations in seconds. They are only estimates, so anything unreadable is ignored."""
    try:
        stored = json.loads(_file(settings).read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    pairs = stored.items() if isinstance(stored, dict) else ()
    return {tool: time for tool, time in pairs if type(time) in (int, float) and 0 <= time <= limits.SECONDS}


def update(settings: Settings, seconds: Mapping[str, float]) -> None:
    """Store these durations, and keep those of other tools. A missing home folder is not created."""
    known, file = load(settings), _file(settings)
    if (merged := known | dict(seconds)) == known:
        return
    temporary = file.with_suffix(f".{uuid4().hex}")
    try:
        temporary.write_text(json.dumps(merged, indent=1, sort_keys=True))
        os.replace(temporary, file)
    except OSError:
        with suppress(OSError):
            temporary.unlink()
