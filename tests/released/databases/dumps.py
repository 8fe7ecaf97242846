"""The stored form of a release's databases. Loading one needs no program besides the database's server.

A SQLite dump is the database file itself, and a PostgreSQL dump is plain SQL. Both are gzipped.
"""

import gzip
import json
import re
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg

FILES = {"sqlite": "sqlite.db.gz", "postgresql": "postgresql.sql.gz"}


def kind_of(url: str) -> str:
    return re.match(r"[a-z]+", url)[0]


def dump(url: str, pg_dump: Path) -> bytes:
    if kind_of(url) == "sqlite":
        with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(_address(url))) as connection:
            connection.execute("VACUUM INTO ?", [f"{folder}/copy.db"])
            return Path(folder, "copy.db").read_bytes()
    options = ["--no-owner", "--no-privileges", "--rows-per-insert=1000"]
    script = subprocess.run([pg_dump, *options, _address(url)], capture_output=True, check=True).stdout
    # Only psql reads backslash commands, and the session's settings differ between PostgreSQL's versions.
    return re.sub(rb"(?m)^(--|\\(un)?restrict |SET ).*\n+", b"", script)


def restore(url: str, content: bytes) -> None:
    """Fill a database that is empty."""
    if kind_of(url) == "sqlite":
        Path(_address(url)).write_bytes(content)
        return
    with psycopg.connect(_address(url), client_encoding="utf8") as connection:
        connection.execute(content)


def save(folder: Path, kind: str, content: bytes, notes: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / FILES[kind]).write_bytes(gzip.compress(content, mtime=0))
    (folder / f"{kind}.json.gz").write_bytes(gzip.compress(json.dumps(notes, indent=1).encode(), mtime=0))


def load(folder: Path, kind: str) -> tuple[bytes, dict[str, Any]]:
    """Return a dump, and the notes of what was put into the database and read from it."""
    notes = json.loads(gzip.decompress((folder / f"{kind}.json.gz").read_bytes()))
    return gzip.decompress((folder / FILES[kind]).read_bytes()), notes


def _address(url: str) -> str:
    return url.removeprefix("sqlite:///").replace("postgresql+psycopg:", "postgresql:")
