"""Taking release 0.1.0 out of the repository's history, and running a module under it."""

import io
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMIT = "0bc86d2dc9edc423f03cd1669fbaaabe194ded3b"


def unpack(folder: Path) -> None:
    """Put the released package into a folder. The test is skipped only if git or the commit is absent."""
    if not shutil.which("git"):
        pytest.skip("The upgrade test needs git, to unpack the release.")
    # With --quiet, a status of 1 means that there is no such commit. Any other fault must fail the test.
    if (
        not (ROOT / ".git").exists()
        or _git("rev-parse", "--quiet", "--verify", f"{COMMIT}^0").returncode == 1
    ):
        pytest.skip(f"The upgrade test needs the commit {COMMIT:.7}. Use a clone that has the whole history.")
    archive = _git("archive", "--format=zip", COMMIT, "sagaplan")
    assert archive.returncode == 0, archive.stderr
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)


def run_released(folder: Path, module: str, *arguments: str) -> None:
    """Run a module of `tests.released.old` with the package that is unpacked in the folder."""
    done = subprocess.run(
        [sys.executable, "-m", f"tests.released.old.{module}", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])},
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert done.returncode == 0, done.stderr[-5000:]


def _git(*arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)
