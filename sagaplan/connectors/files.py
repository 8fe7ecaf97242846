"""Tools that list, read, write and delete files inside one folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from sagaplan.connectors.changes import Change, apply_change, prepare_change, revert_change
from sagaplan.connectors.config import FilesConfig
from sagaplan.connectors.declarations import config_location, options_by_tool, prefixed
from sagaplan.connectors.folder import Folder
from sagaplan.connectors.tables import read_table
from sagaplan.errors import BadInput, ToolError
from sagaplan.plan.text import decode
from sagaplan.tools.context import Context
from sagaplan.tools.files import File
from sagaplan.tools.toolbox import Toolbox

_MAX_ENTRIES = 1000

_Path = Annotated[str, Field(description="Relative to the root folder.")]
_Options = dict[str, dict[str, Any]]
_CONTENT: TypeAdapter[str | File] = TypeAdapter(str | File)


class Entry(BaseModel):
    path: str
    kind: Literal["file", "folder"]
    size: int


class Listing(BaseModel):
    entries: list[Entry]
    truncated: bool


class Text(BaseModel):
    path: str
    text: str


class Changed(BaseModel):
    path: str
    existed: bool


def file_tools(name: str = "files", **settings: Any) -> Toolbox:
    """Declare `files.list`, `.read`, `.write` and `.delete`. The keywords are the keys of `[files]`."""
    location = config_location("files", name)
    config = read_table(FilesConfig, settings, location)
    folder = Folder(config, location)
    options = options_by_tool(config.tools, ["list", "read", "write", "delete"], location)
    tools = Toolbox(name)
    _declare_reads(tools, folder, options)
    if not config.read_only:
        _declare_writes(tools, folder, options)
    return prefixed(name, tools)


def _declare_reads(tools: Toolbox, folder: Folder, options: _Options) -> None:
    @tools.read(name="list", **options["list"])
    def list_(path: _Path = ".", pattern: str = "*", recursive: bool = False) -> Listing:
        """List a folder's files and folders, keeping the names that match a pattern such as *.md."""
        resolved = folder.locate(path)
        with folder.translate_errors(resolved):
            found = (
                entry
                for entry in _entries(folder, resolved, recursive)
                if fnmatch(Path(entry.path).name, pattern)
            )
            entries = list(islice(found, _MAX_ENTRIES + 1))
        return Listing(entries=entries[:_MAX_ENTRIES], truncated=len(entries) > _MAX_ENTRIES)

    @tools.read(**options["read"])
    def read(path: _Path) -> Text:
        """Read a text file."""
        resolved = folder.locate(path)
        if (data := folder.content(resolved)) is None:
            raise ToolError(
                f"There is no file {path!r:.200}. List its folder to see what there is.", "NOT_FOUND"
            )
        try:
            return Text(path=folder.name(resolved), text=decode(data, folder.name(resolved)))
        except BadInput as error:
            raise ToolError(error.message, "NOT_TEXT") from None


def _entries(folder: Folder, resolved: Path, recursive: bool) -> Iterator[Entry]:
    for child in sorted(resolved.iterdir()):
        # Entries that the tools could not read are not listed: hidden files, and links that are broken or
        # lead outside the root.
        with suppress(ToolError, OSError):
            target, name = folder.locate(os.fspath(child)), folder.name(child)
            if not target.is_dir():
                yield Entry(path=name, kind="file", size=target.stat().st_size)
                continue
            yield Entry(path=name, kind="folder", size=0)
            if recursive and not child.is_symlink():
                yield from _entries(folder, child, recursive)


def _declare_writes(tools: Toolbox, folder: Folder, options: _Options) -> None:
    for name in ("write", "delete"):
        options[name].setdefault("idempotent", True)

    def apply(ctx: Context, new: bytes | None) -> Changed:
        change = Change.model_validate(ctx.prepared)
        apply_change(folder, change, new, ctx.idempotency_key)
        return Changed(path=change.path, existed=change.before is not None)

    @tools.write(**options["write"])
    def write(ctx: Context, path: _Path, content: str | File) -> Changed:
        """Create or replace a file, and the folders that it needs."""
        return apply(ctx, _bytes(content))

    @write.prepare
    def preview_write(ctx: Context) -> Change:
        new = _bytes(_CONTENT.validate_python(ctx.args["content"]))
        return prepare_change(folder, folder.locate(ctx.args["path"]), new)

    @tools.write(**options["delete"])
    def delete(ctx: Context, path: _Path) -> Changed:
        """Delete one file."""
        return apply(ctx, None)

    @delete.prepare
    def preview_delete(ctx: Context) -> Change:
        path = ctx.args["path"]
        change = prepare_change(folder, folder.locate(path), None)
        if change.before is None:
            raise ToolError(f"There is no file {path!r:.200} to delete.", "NOT_FOUND")
        if (folder.root / path).is_symlink():
            raise ToolError(f"{path!r:.200} is a link to {change.path}. Name the file itself.", "NOT_ALLOWED")
        return change

    def restore(ctx: Context, result: Changed | None) -> None:
        revert_change(
            folder, Change.model_validate(ctx.prepared), ctx.idempotency_key, outcome_known=result is not None
        )

    write.compensate(restore)
    delete.compensate(restore)


def _bytes(content: str | File) -> bytes:
    return content.encode() if isinstance(content, str) else content.read()
