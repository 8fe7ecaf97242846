"""Finding files, naming them, and choosing their reader."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from sagaplan.errors import BadInput, NotFound
from sagaplan.knowledge.encoding import decode_document
from sagaplan.knowledge.markdown import read_markdown
from sagaplan.knowledge.passages import Content, Document, passages_of, storable
from sagaplan.knowledge.pdf import read_pdf
from sagaplan.knowledge.records import read_records

_LARGEST = 256 * 2**20


def _read_text(data: bytes, name: str) -> Content:
    return Content([Document(passages_of(decode_document(data, name)))])


_READERS: dict[str, Callable[[bytes, str], Content]] = {
    ".md": read_markdown,
    ".markdown": read_markdown,
    ".txt": _read_text,
    ".rst": _read_text,
    ".pdf": read_pdf,
    ".jsonl": read_records,
    ".ndjson": read_records,
}
KINDS = ", ".join(_READERS)


@dataclass
class Found:
    files: dict[str, Path] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    other_kinds: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)


def name_of(path: Path, root: Path) -> str:
    """Relative to the project where it can be, so that every machine's checkout gives the same name."""
    full = Path(os.path.normpath(root / path.expanduser()))
    inside = [
        form.relative_to(root) for form in (full, Path(os.path.realpath(full))) if form.is_relative_to(root)
    ]
    return storable((inside[0] if inside else full).as_posix())


def is_under(name: str, place: str) -> bool:
    if place == ".":
        return not Path(name).is_absolute()
    return name == place or name.startswith(place.rstrip("/") + "/")


def find(paths: Iterable[Path], root: Path) -> Found:
    found = Found()
    for given in paths:
        path = root / given.expanduser()
        if os.path.isdir(path):
            found.folders.append(name_of(path, root))
            _walk(path, root, found)
        elif os.path.exists(path):
            found.files[name_of(path, root)] = path
        else:
            raise NotFound(f"There is no file or folder {path}. Check the path.")
    return found


def _walk(top: Path, root: Path, found: Found) -> None:
    def note(error: OSError) -> None:
        name = name_of(Path(error.filename), root)
        found.unreadable[name] = f"Cannot read {name}: {error.strerror}. Check its permissions."

    for folder, inner, names in os.walk(top, onerror=note):
        inner[:] = sorted(name for name in inner if not name.startswith(".") and name != "__MACOSX")
        links = [name_of(Path(folder, name), root) for name in inner if os.path.islink(Path(folder, name))]
        found.unreadable |= {name: f"{name} is a link to a folder. Add it by its own path." for name in links}
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$"))):
            if path.suffix.lower() in _READERS:
                found.files[name_of(path, root)] = path
            else:
                found.other_kinds.append(name_of(path, root))


def load(path: Path, name: str) -> bytes:
    if path.suffix.lower() not in _READERS:
        raise BadInput(f"{name} is not a kind of file that can be read. Save it as one of: {KINDS}.")
    try:
        if not path.is_file():
            raise BadInput(f"{name} is not an ordinary file, or links to none. Check the path.")
        if path.stat().st_size > _LARGEST:
            raise BadInput(f"{name} is over the limit of {_LARGEST >> 20} MiB. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {name}: {error.strerror}. Check its permissions.") from None


def read(data: bytes, name: str) -> Content:
    path = Path(name)
    content = _READERS.get(path.suffix.lower(), _read_text)(data, name)
    documents = [
        one if one.record else replace(one, title=one.title or path.stem)
        for one in content.documents
        if one.passages
    ]
    empty = [] if documents else [f"{name} is empty."]
    return replace(content, documents=documents, warnings=content.warnings + empty)
