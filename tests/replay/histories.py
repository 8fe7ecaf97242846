"""The checked-in histories, as gzipped JSON that the Temporal UI can import once unpacked."""

import gzip
import json
from pathlib import Path

from temporalio.client import WorkflowHistory

FOLDER = Path(__file__).parent / "histories"
CURRENT = "current"
"""The one set that may be recorded again. Every other set is a release's, and is frozen."""
_SUFFIX = ".json.gz"


def names() -> list[str]:
    """Each is `SET/RUN`, or `SET/RUN.2` for the second part of a run that continued as new."""
    return sorted(path.relative_to(FOLDER).as_posix().removesuffix(_SUFFIX) for path in FOLDER.rglob("*.gz"))


def load(name: str) -> WorkflowHistory:
    text = gzip.decompress((FOLDER / f"{name}{_SUFFIX}").read_bytes()).decode()
    return WorkflowHistory.from_json(Path(name).stem, text)


def save(name: str, history: WorkflowHistory) -> None:
    text = json.dumps(history.to_json_dict(), separators=(",", ":"), sort_keys=True)
    path = FOLDER / f"{name}{_SUFFIX}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode(), mtime=0))
