"""Finding a server's program, and filling the user's cache with it once."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from sagaplan.errors import SetupError
from sagaplan.settings import Settings

_DOWNLOADER = Path(__file__).with_name("download.py")
_DOWNLOAD_SECONDS = 900
_WAYS_OUT = (
    "Install the Temporal CLI on PATH, set SAGAPLAN_TEMPORAL_BIN to its program, "
    "or set TEMPORAL_ADDRESS to a running server."
)


class DownloadFailed(SetupError):
    code = "DOWNLOAD_FAILED"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().resolve() / "sagaplan"


def program(package: str, name: str, *, cache: Path | None = None) -> Path:
    """Return the program `name` of a conda-forge package, downloading the package on first use."""
    return _cached("conda-forge", package, name, (cache or cache_folder()) / package)


def temporal_program(settings: Settings) -> Path:
    if settings.temporal_bin is not None:
        if found := shutil.which(settings.temporal_bin.expanduser()):
            return Path(found).absolute()
        raise SetupError(
            f"SAGAPLAN_TEMPORAL_BIN is {settings.temporal_bin}, which is not a program that can be run. "
            "Point it at the Temporal CLI, or unset it to have one downloaded.",
            code="TEMPORAL_PROGRAM",
        )
    if found := shutil.which("temporal"):
        return Path(found).absolute()
    last_resort = cache_folder() / "temporal-sdk"
    if cached := _installed("temporal", last_resort):
        return cached
    try:
        return program("temporalio-cli", "temporal")
    except DownloadFailed as first:
        try:
            return _cached("sdk", "temporal", "temporal", last_resort)
        except DownloadFailed as second:
            raise DownloadFailed(f"{first}\n{second}\n{_WAYS_OUT}") from None


def _installed(name: str, folder: Path) -> Path | None:
    places = os.pathsep.join(str(folder / place) for place in ("bin", "Library/bin", "."))
    found = shutil.which(name, path=places) if (folder / ".complete").exists() else None
    return Path(found) if found else None


def _cached(source: str, package: str, name: str, folder: Path) -> Path:
    if found := _installed(name, folder):
        return found
    what = f"{package} through the Temporal SDK" if source == "sdk" else f"{package} from {source}"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not _installed(name, folder):
                print(f"Downloading {what} into {folder}. This happens once.", file=sys.stderr, flush=True)
                _download(source, package, folder)
    except OSError as error:
        raise DownloadFailed(f"Cannot download {what} into {folder}: {error}") from None
    if found := _installed(name, folder):
        return found
    raise DownloadFailed(f"The download of {what} holds no program named {name!r}.")


def _download(source: str, package: str, folder: Path) -> None:
    # Conda packages have their folder written into them, so a marker stands in for an atomic rename.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        done = subprocess.run(
            [sys.executable, "-P", _DOWNLOADER, source, package, folder],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_DOWNLOAD_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"it did not finish in {_DOWNLOAD_SECONDS} s") from None
    if done.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    if done.returncode:
        raise OSError(done.stderr.strip().rpartition("\n")[2][:400] or f"exit status {done.returncode}")
    (folder / ".complete").touch()
