"""Running sagaplan's commands as a user does, with the settings that the environment gives."""

import io
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import httpx2

from sagaplan.cli import main


def command(folder: Path, *arguments: str) -> Any:
    """Run a command in a folder, and return its JSON. It needs a thread with no event loop."""
    with chdir(folder), redirect_stdout(io.StringIO()) as output:
        try:
            main([*arguments, "--json"])
        except SystemExit as ended:
            assert not ended.code, output.getvalue()
    return json.loads(output.getvalue())


@contextmanager
def served(folder: Path) -> Iterator[httpx2.Client]:
    """Run `sagaplan serve` on loopback, and give a client of it."""
    serve = [sys.executable, "-m", "sagaplan", "serve", "--port", "0"]
    with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())
            assert address, "The server did not start. Its standard error says why."
            with httpx2.Client(base_url=address[0], timeout=60, trust_env=False) as http:
                yield http
        finally:
            server.kill()
