"""Finds the evidence that an answer may cite, and parses its citations."""

import json
import re
from collections.abc import Iterable
from typing import Any

_ID_KEYS = frozenset({"id", "doc_id", "document_id", "source"})


def documents_in(results: Iterable[Any]) -> set[str]:
    """Return the ids of the documents that appear anywhere in these results."""
    found: set[str] = set()
    pending = list(results)
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            found.update(str(value[key]) for key in _ID_KEYS & value.keys() if type(value[key]) in (str, int))
            value = value.values()
        elif not isinstance(value, list):
            continue
        pending += (inner for inner in value if isinstance(inner, dict | list))
    return found


def read_citations(given: Any) -> list[str]:
    """Parse citations in the forms that models use.

    There may be one citation or a list, and each may be a bare id, `${step}` or `{"id": ...}`.
    """
    listed = given if isinstance(given, list) else [] if given is None else [given]
    names = (
        str(citation.get("id", citation) if isinstance(citation, dict) else citation).strip()
        for citation in listed
    )
    return list(dict.fromkeys(name[2:-1] if name[:2] + name[-1:] == "${}" else name for name in names))


def mentions(json_text: str, name: str) -> bool:
    """Return whether the name appears in the JSON as a whole word. `doc-1` does not match `doc-12`."""
    pattern = re.escape(json.dumps(name, ensure_ascii=False)[1:-1])
    return re.search(rf"(?:(?<![A-Za-z0-9])|(?<=\\n)){pattern}(?![A-Za-z0-9])", json_text) is not None
