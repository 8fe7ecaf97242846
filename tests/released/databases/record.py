"""At a release, record its databases: python -m tests.released.databases.record formatN"""

import argparse
import asyncio
import os
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

from sagaplan.testing import ScriptedModel
from tests.released.databases import dumps, reading
from tests.released.databases.filling import fill
from tests.support.servers import PostgresServer, TemporalServer


def _read(folder: Path, notes: dict[str, Any]) -> dict[str, Any]:
    return {
        "runs": asyncio.run(reading.runs(notes["names"])),
        "api": reading.api(folder, notes["secrets"]),
        "knowledge": reading.knowledge(folder),
    }


def _record(folder: Path, url: str, copy_url: str, pg_dump: Path) -> tuple[bytes, dict[str, Any]]:
    with TemporalServer() as temporal, ScriptedModel() as model:
        own = {"TEMPORAL_ADDRESS": temporal.address, "TEMPORAL_CONFIG_FILE": os.devnull}
        own |= {"SAGAPLAN_HOME": str(folder / "home"), "SAGAPLAN_DATABASE_URL": url}
        with patch.dict(os.environ, model.env | own):
            notes = fill(folder, model)
            content = dumps.dump(url, pg_dump)
            read = _read(folder, notes)
            dumps.restore(copy_url, content)
            os.environ["SAGAPLAN_DATABASE_URL"] = copy_url
            if _read(folder, notes) != read:
                raise SystemExit("The dump does not read as its database did. Nothing was saved.")
    return content, notes | {"read": read}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.released.databases.record", description=__doc__)
    parser.add_argument("format", help="the release's folder in tests/released, such as format2")
    target = Path(__file__).parents[1] / parser.parse_args().format / "databases"
    if target.exists():
        parser.error(f"{target} belongs to a release, and is never recorded again.")
    with tempfile.TemporaryDirectory() as scratch, PostgresServer(durable=False) as postgres:
        urls = {
            "sqlite": [f"sqlite:///{scratch}/{name}.db" for name in ("store", "copy")],
            "postgresql": [postgres.new_database(), postgres.new_database()],
        }
        recorded = {
            kind: _record(Path(tempfile.mkdtemp(dir=scratch)), *pair, postgres._programs / "pg_dump")
            for kind, pair in urls.items()
        }
    for kind, (content, notes) in recorded.items():
        dumps.save(target, kind, content, notes)
    print(f"Recorded the databases in {target}. Add its files to tests/released/frozen.sha256.")


if __name__ == "__main__":
    main()
