"""The one folder that the file tools may access."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sagaplan.connectors.config import FilesConfig
from sagaplan.connectors.tables import BadConfig
from sagaplan.errors import ToolError


class Folder:
    def __init__(self, config: FilesConfig, location: str) -> None:
        self.root = config.root.expanduser().resolve()
        self._hidden = config.hidden
        self._limit = config.max_bytes
        if not self.root.is_dir():
            raise BadConfig(
                f"{location}.root names {self.root}, which is not a folder. Make it, or correct the path."
            )

    def locate(self, path: str) -> Path:
        """Resolve links and `..`, and refuse what then lies outside the root."""
        try:
            resolved = (self.root / path).resolve()
            # Before Python 3.13, `resolve` stops at a symlink loop and leaves later links unresolved.
            if resolved.resolve() != resolved:
                raise ValueError
        except (OSError, ValueError, RuntimeError):
            raise ToolError(f"{path!r:.200} is not a usable path.", "INVALID_ARGUMENTS") from None
        if not resolved.is_relative_to(self.root):
            raise ToolError(f"{path!r:.200} is outside the root. Give a path inside it.", "NOT_ALLOWED")
        if not self._hidden and any(part.startswith(".") for part in resolved.relative_to(self.root).parts):
            raise ToolError(
                f"{path!r:.200} is hidden, and [files] does not set hidden = true.", "NOT_ALLOWED"
            )
        return resolved

    def name(self, resolved: Path) -> str:
        return resolved.relative_to(self.root).as_posix()

    def check_size(self, name: str, size: int) -> None:
        if size > self._limit:
            raise ToolError(f"{name} is over the limit of {self._limit:,} bytes (max_bytes).", "LIMIT")

    def content(self, resolved: Path) -> bytes | None:
        """Return the file's bytes, or None if there is no such file."""
        with self.translate_errors(resolved), suppress(FileNotFoundError):
            status = resolved.stat()
            # Opening a pipe or a device could block for ever.
            if not stat.S_ISREG(status.st_mode):
                raise ToolError(f"{self.name(resolved)} is not a file.", "INVALID_ARGUMENTS")
            self.check_size(self.name(resolved), status.st_size)
            return resolved.read_bytes()
        return None

    def replace(self, resolved: Path, data: bytes | None, mode: int | None, staging: Path) -> None:
        """Replace the file atomically, or remove it if `data` is None. A failure leaves it as it was."""
        with self.translate_errors(resolved):
            if data is None:
                resolved.unlink()
                return
            resolved.parent.mkdir(parents=True, exist_ok=True)
            staging.unlink(missing_ok=True)
            try:
                with staging.open("xb") as file:
                    if mode is not None:
                        staging.chmod(mode)
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                staging.replace(resolved)
            except OSError:
                staging.unlink(missing_ok=True)
                raise

    @contextmanager
    def translate_errors(self, resolved: Path) -> Iterator[None]:
        """Turn an OSError into a ToolError that names the file."""
        try:
            yield
        except OSError as error:
            raise ToolError(f"{self.name(resolved):.200}: {error.strerror}.", "FILE_ERROR") from None
