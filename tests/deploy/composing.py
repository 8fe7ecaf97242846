"""Having Compose read the file. It needs no Docker engine for that."""

import json
import subprocess
from pathlib import Path

import pytest

from sagaplan.temporal.programs import program

ROOT = Path(__file__).resolve().parents[2]


def compose(folder, dotenv, *more):
    (folder / ".env").write_text(dotenv)
    files = [word for name in ("docker-compose.yml", *more) for word in ("--file", ROOT / name)]
    command = [program("docker-compose", "docker-compose"), "--project-directory", folder, *files]
    return subprocess.run(
        [*command, "config", "--format", "json"], env={"HOME": str(folder)}, capture_output=True, text=True
    )


def services_of(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return services_of(compose(tmp_path_factory.mktemp("compose"), "POSTGRES_PASSWORD=secret\n"))
