"""Lists a document's operations, and gives each the name of its tool."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from sagaplan.connectors.openapi.document import Document, Json
from sagaplan.connectors.remote import Unusable
from sagaplan.plan.jsondata import digest

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")

_METHODS = ("get", "head", "options", "post", "put", "patch", "delete", "trace")
_NAME_LENGTH = 100


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    definition: Any
    path_item: Json
    """It may hold parameters that its operations share."""


def operations_of(document: Document) -> tuple[dict[str, Operation], dict[str, Unusable]]:
    """Return the operations by name, and the paths whose operations cannot even be listed."""
    operations, unreadable = [], {}
    for path, given in (document.root.get("paths") or {}).items():
        try:
            item = {} if path.startswith("x-") or given is None else document.resolve(given)
        except Unusable as error:
            unreadable[path] = error
        else:
            operations += [Operation(key.upper(), path, item[key], item) for key in item if key in _METHODS]
    return _by_name(operations), unreadable


def _by_name(operations: list[Operation]) -> dict[str, Operation]:
    """No name depends on the document's order, so that reordering it cannot give a name another meaning."""
    ids = [_id_of(operation) for operation in operations]
    uses = Counter(ids)
    names = [
        name if name and uses[name] == 1 else _name_from_path(operation)
        for name, operation in zip(ids, operations, strict=True)
    ]
    uses = Counter(names)
    return {
        name if uses[name] == 1 or name == own else f"{name}_{digest([one.method, one.path])[:6]}": one
        for name, own, one in zip(names, ids, operations, strict=True)
    }


def _id_of(operation: Operation) -> str:
    given = operation.definition.get("operationId") if isinstance(operation.definition, dict) else None
    text = str(given) if isinstance(given, str | int) else ""
    name = re.sub(r"[^\w.:/ -]+", "_", re.sub(r"^\W+|\W+$", "", text))[:_NAME_LENGTH].strip()
    return f"_{name}" if name.startswith("sagaplan.") else name


def _name_from_path(operation: Operation) -> str:
    return "_".join([operation.method.lower(), *re.findall(r"\w+", operation.path)])[:_NAME_LENGTH]
