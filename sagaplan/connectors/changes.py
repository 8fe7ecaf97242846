"""A change to one file: previewed, made only over what was previewed, and undone only over what it wrote."""

import difflib
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from sagaplan.connectors.folder import Folder
from sagaplan.errors import ToolError
from sagaplan.plan.jsondata import shorten
from sagaplan.settings import Settings
from sagaplan.tools.files import File

_DIFFED_LINES = 2000


class Change(BaseModel):
    """What `prepare` found."""

    preview: str
    path: str
    before: File | None
    mode: int | None
    after: str | None
    """The digest of the new content, or None for no file."""
    new_folders: list[str]


def _digest(data: bytes | None) -> str | None:
    return None if data is None else sha256(data).hexdigest()


def foresee(folder: Folder, real: Path, new: bytes | None) -> Change:
    name, old = folder.name(real), folder.content(real)
    folder.hold_size(name, len(new or b""))
    mode = None if old is None else stat.S_IMODE(real.stat().st_mode)
    # Replacing a file needs only the folder's permission, and would pass over the file's own.
    if mode is not None and not mode & 0o222:
        raise ToolError(f"{name} is marked read-only.", "NOT_ALLOWED")
    return Change(
        preview=_preview(name, old, new),
        path=name,
        before=None if old is None else File(real.name, old),
        mode=mode,
        after=_digest(new),
        new_folders=[folder.name(parent) for parent in real.parents if not parent.exists()],
    )


def _preview(name: str, old: bytes | None, new: bytes | None) -> str:
    if old == new:
        return f"Leave {name} as it is"
    if old is None or new is None:
        title = f"{'Create' if old is None else 'Delete'} {name} ({len(old or new or b''):,} bytes)"
    else:
        title = f"Replace {name} ({len(old):,} bytes) with {len(new):,} bytes"
    try:
        before, after = ((data or b"").decode().splitlines() for data in (old, new))
    except UnicodeDecodeError:
        return title
    if min(len(before), len(after)) > _DIFFED_LINES:
        return title
    return shorten("\n".join([title, *list(difflib.unified_diff(before, after, lineterm=""))[2:]]), 4000)


def make(folder: Folder, change: Change, new: bytes | None, key: str) -> None:
    real = _same_file(folder, change)
    with _alone(key) as undone:
        if undone.exists():
            raise ToolError(f"This change to {change.path} has already been compensated.", "CONFLICT")
        now = _digest(folder.content(real))
        if now == change.after:
            return
        if now != (change.before and change.before.id):
            raise ToolError(
                f"{change.path} has changed since it was previewed, and was left alone.", "CONFLICT"
            )
        folder.put(real, new, change.mode, _staging(real, key))


def undo(folder: Folder, change: Change, key: str, *, known: bool) -> None:
    real = _same_file(folder, change)
    with _alone(key) as undone:
        if not known:
            # An attempt that was given up for dead may yet wake.
            undone.touch()
            _staging(real, key).unlink(missing_ok=True)
        now = _digest(folder.content(real))
        if now != (change.before and change.before.id):
            if now != change.after:
                raise ToolError(
                    f"{change.path} has been changed by someone else, so it was not restored. "
                    "Put it right by hand, and resolve the step.",
                    "CONFLICT",
                )
            folder.put(
                real, change.before.read() if change.before else None, change.mode, _staging(real, key)
            )
        for name in change.new_folders:
            with suppress(OSError):
                folder.locate(name).rmdir()


def _same_file(folder: Folder, change: Change) -> Path:
    real = folder.locate(change.path)
    if folder.name(real) != change.path:
        raise ToolError(
            f"{change.path} has become a link since it was previewed, and was left alone.", "CONFLICT"
        )
    return real


def _label(key: str) -> str:
    return sha256(key.encode()).hexdigest()[:24]


def _staging(real: Path, key: str) -> Path:
    return real.with_name(f".sagaplan-{_label(key)}")


@contextmanager
def _alone(key: str) -> Iterator[Path]:
    """Keep the project's other workers out, and give the path that marks this call as compensated."""
    notes = Settings.load().make_home() / "files"
    notes.mkdir(exist_ok=True)
    try:
        with FileLock(notes / "lock", timeout=20):
            yield notes / f"undone-{_label(key)}"
    except Timeout:
        raise ToolError("Another change to a file is still under way.", "FILE_BUSY", retry=True) from None
