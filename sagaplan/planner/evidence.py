"""What an answer may cite."""

import json
import re
from collections.abc import Iterable
from typing import Any

_NAMING = frozenset({"id", "doc_id", "document_id", "source"})


def documents_in(results: Iterable[Any]) -> set[str]:
    """The ids of the documents anywhere in these results."""
    found: set[str] = set()
    pending = list(results)
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            found.update(str(value[key]) for key in _NAMING & value.keys() if type(value[key]) in (str, int))
            value = value.values()
        elif not isinstance(value, list):
            continue
        pending += (inner for inner in value if isinstance(inner, dict | list))
    return found


def read_citations(given: Any) -> list[str]:
    """Take citations as models write them: one or a list, bare or as `${step}` or `{"id": ...}`."""
    listed = given if isinstance(given, list) else [] if given is None else [given]
    names = (str(one.get("id", one) if isinstance(one, dict) else one).strip() for one in listed)
    return list(dict.fromkeys(name[2:-1] if name[:2] + name[-1:] == "${}" else name for name in names))


def mentions(json_text: str, name: str) -> bool:
    """Whether the name stands in the JSON whole: `doc-1` is not in `doc-12`."""
    spelt = re.escape(json.dumps(name, ensure_ascii=False)[1:-1])
    return re.search(rf"(?:(?<![A-Za-z0-9])|(?<=\\n)){spelt}(?![A-Za-z0-9])", json_text) is not None
