"""The usual time of each tool, in a small file, so that a dry run need not open the store."""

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
    """An estimate is never worth an error, so what cannot be read is left out."""
    try:
        found = json.loads(_file(settings).read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    pairs = found.items() if isinstance(found, dict) else ()
    return {tool: time for tool, time in pairs if type(time) in (int, float) and 0 <= time <= limits.SECONDS}


def update(settings: Settings, seconds: Mapping[str, float]) -> None:
    """Tools that are not named keep their times. Where there is no home folder, none is made."""
    known, file = load(settings), _file(settings)
    if (merged := known | dict(seconds)) == known:
        return
    draft = file.with_suffix(f".{uuid4().hex}")
    try:
        draft.write_text(json.dumps(merged, indent=1, sort_keys=True))
        os.replace(draft, file)
    except OSError:
        with suppress(OSError):
            draft.unlink()
