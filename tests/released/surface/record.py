"""At a release, record its public surface: python -m tests.released.surface.record formatN"""

import argparse
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

from tests.released.surface import facts, interfaces, python, running
from tests.support.servers import TemporalServer

PARTS = {
    "python": python.describe,
    "cli": interfaces.command_line,
    "openapi": interfaces.http_api,
    "files": interfaces.files,
    "settings": interfaces.settings,
    "signals": interfaces.signals,
    "running": running.describe,
}
"""Each takes an empty folder, and finds Temporal and an empty store in the environment."""


def _record(part: str, address: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        own = {"TEMPORAL_ADDRESS": address, "TEMPORAL_CONFIG_FILE": os.devnull, "SAGAPLAN_HOME": folder}
        with patch.dict(os.environ, own | {"SAGAPLAN_DATABASE_URL": ""}):
            found = list(PARTS[part](Path(folder)))
    text = facts.to_text(found)
    if set(facts.from_text(text)) != set(found):
        raise SystemExit(f"A fact of {part} has a separator of the text form in it. Nothing was saved.")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.released.surface.record", description=__doc__)
    parser.add_argument("format", help="the release's folder in tests/released, such as format2")
    target = Path(__file__).parents[1] / parser.parse_args().format / "surface"
    if target.exists():
        parser.error(f"{target} belongs to a release, and is never recorded again.")
    with TemporalServer() as server:
        recorded = {part: _record(part, server.address) for part in PARTS}
    target.mkdir(parents=True)
    for part, text in recorded.items():
        (target / f"{part}.txt").write_text(text, encoding="utf-8")
    print(f"Recorded the surface in {target}. Add its files to tests/released/frozen.sha256.")


if __name__ == "__main__":
    main()
