"""Finds files, gives each its name in the index, and chooses its reader."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from sagaplan.errors import BadInput, NotFound
from sagaplan.knowledge.encoding import decode_document
from sagaplan.knowledge.markdown import read_markdown
from sagaplan.knowledge.passages import Content, Document, sanitize, split_passages
from sagaplan.knowledge.pdf import read_pdf
from sagaplan.knowledge.records import read_records

_MAX_FILE_BYTES = 256 * 2**20


def _read_text(data: bytes, name: str) -> Content:
    return Content([Document(split_passages(decode_document(data, name)))])


_READERS: dict[str, Callable[[bytes, str], Content]] = {
    ".md": read_markdown,
    ".markdown": read_markdown,
    ".txt": _read_text,
    ".rst": _read_text,
    ".pdf": read_pdf,
    ".jsonl": read_records,
    ".ndjson": read_records,
}
SUPPORTED_SUFFIXES = ", ".join(_READERS)


@dataclass
class FoundFiles:
    files: dict[str, Path] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)


def source_name(path: Path, root: Path) -> str:
    """Return a file's name in the index.

    It is relative to the project where possible, so that every machine's checkout gives the same name.
    """
    full = Path(os.path.normpath(root / path.expanduser()))
    inside = [
        form.relative_to(root) for form in (full, Path(os.path.realpath(full))) if form.is_relative_to(root)
    ]
    return sanitize((inside[0] if inside else full).as_posix())


def is_under(name: str, prefix: str) -> bool:
    if prefix == ".":
        return not Path(name).is_absolute()
    return name == prefix or name.startswith(prefix.rstrip("/") + "/")


def find(paths: Iterable[Path], root: Path) -> FoundFiles:
    found = FoundFiles()
    for given in paths:
        path = root / given.expanduser()
        if os.path.isdir(path):
            found.folders.append(source_name(path, root))
            _walk(path, root, found)
        elif os.path.exists(path):
            found.files[source_name(path, root)] = path
        else:
            raise NotFound(f"There is no file or folder {path}. Check the path.")
    return found


def _walk(top: Path, root: Path, found: FoundFiles) -> None:
    def record_error(error: OSError) -> None:
        name = source_name(Path(error.filename), root)
        found.unreadable[name] = f"Cannot read {name}: {error.strerror}. Check its permissions."

    for folder, subfolders, names in os.walk(top, onerror=record_error):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name != "__MACOSX")
        links = [
            source_name(Path(folder, name), root) for name in subfolders if os.path.islink(Path(folder, name))
        ]
        found.unreadable |= {name: f"{name} is a link to a folder. Add it by its own path." for name in links}
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$"))):
            if path.suffix.lower() in _READERS:
                found.files[source_name(path, root)] = path
            else:
                found.unsupported.append(source_name(path, root))


def load(path: Path, name: str) -> bytes:
    """Return a file's bytes, after checking its type and size."""
    if path.suffix.lower() not in _READERS:
        raise BadInput(
            f"{name} is not a kind of file that can be read. Save it as one of: {SUPPORTED_SUFFIXES}."
        )
    try:
        if not path.is_file():
            raise BadInput(f"{name} is not an ordinary file, or links to none. Check the path.")
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise BadInput(f"{name} is over the limit of {_MAX_FILE_BYTES >> 20} MiB. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {name}: {error.strerror}. Check its permissions.") from None


def read(data: bytes, name: str) -> Content:
    """Parse a file's bytes with the reader for its suffix."""
    path = Path(name)
    content = _READERS.get(path.suffix.lower(), _read_text)(data, name)
    documents = [
        document if document.record else replace(document, title=document.title or path.stem)
        for document in content.documents
        if document.passages
    ]
    empty = [] if documents else [f"{name} is empty."]
    return replace(content, documents=documents, warnings=content.warnings + empty)
