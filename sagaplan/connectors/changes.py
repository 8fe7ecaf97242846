"""A change to one file: its preview, its application and its compensation.

A change is applied only if the file is still as it was previewed. It is reverted only if the file still has
the content that the change wrote.
"""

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

_MAX_DIFF_LINES = 2000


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


def prepare_change(folder: Folder, resolved: Path, new: bytes | None) -> Change:
    """Record the file's current state and build the preview. `new` is None for a deletion."""
    name, old = folder.name(resolved), folder.content(resolved)
    folder.check_size(name, len(new or b""))
    mode = None if old is None else stat.S_IMODE(resolved.stat().st_mode)
    # Replacing a file needs only permission on the folder, so the file's own is checked here.
    if mode is not None and not mode & 0o222:
        raise ToolError(f"{name} is marked read-only.", "NOT_ALLOWED")
    return Change(
        preview=_preview(name, old, new),
        path=name,
        before=None if old is None else File(resolved.name, old),
        mode=mode,
        after=_digest(new),
        new_folders=[folder.name(parent) for parent in resolved.parents if not parent.exists()],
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
    if min(len(before), len(after)) > _MAX_DIFF_LINES:
        return title
    return shorten("\n".join([title, *list(difflib.unified_diff(before, after, lineterm=""))[2:]]), 4000)


def apply_change(folder: Folder, change: Change, new: bytes | None, key: str) -> None:
    resolved = _locate_previewed(folder, change)
    with _lock_changes(key) as compensated_marker:
        if compensated_marker.exists():
            raise ToolError(f"This change to {change.path} has already been compensated.", "CONFLICT")
        current = _digest(folder.content(resolved))
        if current == change.after:
            return
        if current != (change.before and change.before.id):
            raise ToolError(
                f"{change.path} has changed since it was previewed, and was left alone.", "CONFLICT"
            )
        folder.replace(resolved, new, change.mode, _staging_path(resolved, key))


def revert_change(folder: Folder, change: Change, key: str, *, outcome_known: bool) -> None:
    resolved = _locate_previewed(folder, change)
    with _lock_changes(key) as compensated_marker:
        if not outcome_known:
            # An attempt that was presumed dead may still be running. The marker stops it from writing.
            compensated_marker.touch()
            _staging_path(resolved, key).unlink(missing_ok=True)
        current = _digest(folder.content(resolved))
        if current != (change.before and change.before.id):
            if current != change.after:
                raise ToolError(
                    f"{change.path} has been changed by someone else, so it was not restored. Fix the file "
                    "by hand, and resolve the step.",
                    "CONFLICT",
                )
            folder.replace(
                resolved,
                change.before.read() if change.before else None,
                change.mode,
                _staging_path(resolved, key),
            )
        for name in change.new_folders:
            with suppress(OSError):
                folder.locate(name).rmdir()


def _locate_previewed(folder: Folder, change: Change) -> Path:
    resolved = folder.locate(change.path)
    if folder.name(resolved) != change.path:
        raise ToolError(
            f"{change.path} has become a link since it was previewed, and was left alone.", "CONFLICT"
        )
    return resolved


def _key_hash(key: str) -> str:
    return sha256(key.encode()).hexdigest()[:24]


def _staging_path(resolved: Path, key: str) -> Path:
    return resolved.with_name(f".sagaplan-{_key_hash(key)}")


@contextmanager
def _lock_changes(key: str) -> Iterator[Path]:
    """Lock out the project's other workers, and yield the path that marks this call as compensated."""
    state_folder = Settings.load().make_home() / "files"
    state_folder.mkdir(exist_ok=True)
    try:
        with FileLock(state_folder / "lock", timeout=20):
            yield state_folder / f"undone-{_key_hash(key)}"
    except Timeout:
        raise ToolError("Another change to a file is still under way.", "FILE_BUSY", retry=True) from None
