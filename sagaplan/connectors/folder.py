"""The one folder that the file tools may touch."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sagaplan.connectors.config import FilesConfig
from sagaplan.connectors.tables import BadConfig
from sagaplan.errors import ToolError


class Folder:
    def __init__(self, config: FilesConfig, place: str) -> None:
        self.root = config.root.expanduser().resolve()
        self._hidden = config.hidden
        self._limit = config.max_bytes
        if not self.root.is_dir():
            raise BadConfig(
                f"{place}.root names {self.root}, which is not a folder. Make it, or correct the path."
            )

    def locate(self, path: str) -> Path:
        """Resolve links and `..`, and refuse what then lies outside the root."""
        try:
            real = (self.root / path).resolve()
            # Before Python 3.13, `resolve` gives up at a link that loops, and leaves the links after it.
            if real.resolve() != real:
                raise ValueError
        except (OSError, ValueError, RuntimeError):
            raise ToolError(f"{path!r:.200} is not a usable path.", "INVALID_ARGUMENTS") from None
        if not real.is_relative_to(self.root):
            raise ToolError(f"{path!r:.200} is outside the root. Give a path inside it.", "NOT_ALLOWED")
        if not self._hidden and any(part.startswith(".") for part in real.relative_to(self.root).parts):
            raise ToolError(
                f"{path!r:.200} is hidden, and [files] does not set hidden = true.", "NOT_ALLOWED"
            )
        return real

    def name(self, real: Path) -> str:
        return real.relative_to(self.root).as_posix()

    def hold_size(self, name: str, size: int) -> None:
        if size > self._limit:
            raise ToolError(f"{name} is over the limit of {self._limit:,} bytes (max_bytes).", "LIMIT")

    def content(self, real: Path) -> bytes | None:
        """The file's bytes, or None when there is no file."""
        with self.reporting(real), suppress(FileNotFoundError):
            status = real.stat()
            # Opening a pipe or a device could block for ever.
            if not stat.S_ISREG(status.st_mode):
                raise ToolError(f"{self.name(real)} is not a file.", "INVALID_ARGUMENTS")
            self.hold_size(self.name(real), status.st_size)
            return real.read_bytes()
        return None

    def put(self, real: Path, data: bytes | None, mode: int | None, staging: Path) -> None:
        """Replace or remove the file in one step, so that a failure leaves it as it was."""
        with self.reporting(real):
            if data is None:
                real.unlink()
                return
            real.parent.mkdir(parents=True, exist_ok=True)
            staging.unlink(missing_ok=True)
            try:
                with staging.open("xb") as file:
                    if mode is not None:
                        staging.chmod(mode)
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                staging.replace(real)
            except OSError:
                staging.unlink(missing_ok=True)
                raise

    @contextmanager
    def reporting(self, real: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ToolError(f"{self.name(real):.200}: {error.strerror}.", "FILE_ERROR") from None
