"""Finds a server's executable, downloading it into the user's cache the first time."""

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
_ADVICE = (
    "Install the Temporal CLI on PATH, set SAGAPLAN_TEMPORAL_BIN to its program, "
    "or set TEMPORAL_ADDRESS to a running server."
)


class DownloadFailed(SetupError):
    code = "DOWNLOAD_FAILED"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().resolve() / "sagaplan"


def program(package: str, name: str, *, cache: Path | None = None) -> Path:
    """Return the program `name` of a conda-forge package, downloading the package on first use."""
    return _ensure_installed("conda-forge", package, name, (cache or cache_folder()) / package)


def temporal_program(settings: Settings) -> Path:
    """Find the Temporal CLI in SAGAPLAN_TEMPORAL_BIN or on PATH, or else download it."""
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
    sdk_folder = cache_folder() / "temporal-sdk"
    if cached := _find_installed("temporal", sdk_folder):
        return cached
    try:
        return program("temporalio-cli", "temporal")
    except DownloadFailed as first:
        try:
            return _ensure_installed("sdk", "temporal", "temporal", sdk_folder)
        except DownloadFailed as second:
            raise DownloadFailed(f"{first}\n{second}\n{_ADVICE}") from None


def _find_installed(name: str, folder: Path) -> Path | None:
    search_path = os.pathsep.join(str(folder / subfolder) for subfolder in ("bin", "Library/bin", "."))
    found = shutil.which(name, path=search_path) if (folder / ".complete").exists() else None
    return Path(found) if found else None


def _ensure_installed(source: str, package: str, name: str, folder: Path) -> Path:
    if found := _find_installed(name, folder):
        return found
    description = f"{package} through the Temporal SDK" if source == "sdk" else f"{package} from {source}"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not _find_installed(name, folder):
                print(
                    f"Downloading {description} into {folder}. This happens once.",
                    file=sys.stderr,
                    flush=True,
                )
                _download(source, package, folder)
    except OSError as error:
        raise DownloadFailed(f"Cannot download {description} into {folder}: {error}") from None
    if found := _find_installed(name, folder):
        return found
    raise DownloadFailed(f"The download of {description} contains no program named {name!r}.")


def _download(source: str, package: str, folder: Path) -> None:
    # A conda package has its install path written into it, so the folder cannot be renamed into place. A
    # marker file says that the download is complete instead.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        process = subprocess.run(
            [sys.executable, "-P", _DOWNLOADER, source, package, folder],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_DOWNLOAD_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"it did not finish in {_DOWNLOAD_SECONDS} s") from None
    if process.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    if process.returncode:
        raise OSError(process.stderr.strip().rpartition("\n")[2][:400] or f"exit status {process.returncode}")
    (folder / ".complete").touch()
