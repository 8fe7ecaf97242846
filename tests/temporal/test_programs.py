"""Where the Temporal program comes from. A script stands in for the download sites."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sagaplan.errors import SetupError
from sagaplan.settings import Settings
from sagaplan.temporal import download, programs
from sagaplan.temporal.connection import connect

DOWNLOADER = """
import pathlib, sys
source, package, folder = sys.argv[1:]
here = pathlib.Path(__file__).parent
with open(here / "asked", "a") as asked:
    print(source, file=asked)
program = pathlib.Path(folder, "temporal")
program.touch(0o755)
if (here / f"{source}.down").exists():
    sys.exit(f"{source} is down")
"""

CRASHING_RATTLER = """
import atexit, os
atexit.register(os._exit, 139)
class VirtualPackage:
    detect = list
async def solve(*arguments, **options):
    return []
async def install(records, folder, **options):
    (folder / "temporal").touch(0o755)
"""


@pytest.fixture(autouse=True)
def _bare_machine(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "download.py").write_text(DOWNLOADER)
    monkeypatch.setattr(programs, "_DOWNLOADER", tmp_path / "download.py")
    monkeypatch.delenv("SAGAPLAN_TEMPORAL_BIN", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def asked(folder: Path) -> list[str]:
    return (folder / "asked").read_text().split()


def test_the_setting_comes_before_path_and_path_before_a_download(tmp_path: Path) -> None:
    for name in ("temporal", "chosen"):
        (tmp_path / name).touch(0o755)

    assert programs.temporal_program(Settings.load(temporal_bin=tmp_path / "chosen")) == tmp_path / "chosen"
    assert programs.temporal_program(Settings.load()) == tmp_path / "temporal"
    assert not (tmp_path / "asked").exists()


def test_downloads_that_start_at_once_fetch_once(tmp_path: Path, capfd: pytest.CaptureFixture[str]) -> None:
    with ThreadPoolExecutor(4) as pool:
        [found] = set(pool.map(programs.temporal_program, [Settings.load()] * 4))

    printed = capfd.readouterr()
    assert os.access(found, os.X_OK)
    assert asked(tmp_path) == ["conda-forge"]
    assert printed.err.count("Downloading temporalio-cli from conda-forge") == 1
    assert printed.out == ""


def test_the_sdk_is_the_last_resort_and_is_remembered(tmp_path: Path) -> None:
    (tmp_path / "conda-forge.down").touch()

    assert programs.temporal_program(Settings.load()) == programs.temporal_program(Settings.load())
    assert asked(tmp_path) == ["conda-forge", "sdk"]


def test_a_failed_download_names_the_ways_out_and_is_never_used(tmp_path: Path) -> None:
    for source in ("conda-forge", "sdk"):
        (tmp_path / f"{source}.down").touch()

    with pytest.raises(SetupError) as caught:
        programs.temporal_program(Settings.load())
    (tmp_path / "conda-forge.down").unlink()
    programs.temporal_program(Settings.load())

    for words in ("conda-forge is down", "sdk is down", "PATH", "SAGAPLAN_TEMPORAL_BIN", "TEMPORAL_ADDRESS"):
        assert words in caught.value.message
    assert asked(tmp_path) == ["conda-forge", "sdk", "conda-forge"]


@pytest.mark.parametrize(
    ("text", "mode"), [(None, 0), ("", 0o644), ("no program", 0o755), ("#!/bin/sh\necho hello\n", 0o755)]
)
async def test_a_wrong_program_is_named(tmp_path: Path, text: str | None, mode: int) -> None:
    wrong = tmp_path / "wrong"
    if text is not None:
        wrong.write_text(text)
        wrong.chmod(mode)

    with pytest.raises(SetupError, match="SAGAPLAN_TEMPORAL_BIN") as caught:
        await connect(Settings.load(temporal_bin=wrong))

    assert caught.value.code == "TEMPORAL_PROGRAM"
    assert str(wrong) in caught.value.message


def test_a_crash_of_rattler_at_exit_does_not_spoil_a_download(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (tmp_path / "rattler.py").write_text(CRASHING_RATTLER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(programs, "_DOWNLOADER", Path(download.__file__))

    assert os.access(programs.program("temporalio-cli", "temporal"), os.X_OK)
