"""Filters a search by metadata."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, exists, false, func, or_, select

from sagaplan.errors import BadInput
from sagaplan.knowledge.hits import Where
from sagaplan.knowledge.passages import sanitize
from sagaplan.knowledge.records import flatten_fields
from sagaplan.knowledge.tables import documents, labels, passages, sources
from sagaplan.plan.problems import did_you_mean

_MAX_LABEL_LENGTH = 200

Filter = ColumnElement[bool] | None
"""A condition on a row of `passages`."""


def metadata_labels(metadata: Mapping[str, Any]) -> set[tuple[str, str]]:
    """Flatten metadata into the normalised (key, value) pairs that filters compare."""
    return {
        (key, label)
        for key, value in flatten_fields(metadata)
        if len(label := _label(value)) <= _MAX_LABEL_LENGTH
    }


def build_filter(where: Where | None) -> Filter:
    conditions = []
    for key, expected in (where or {}).items():
        values = expected if isinstance(expected, Sequence) and not isinstance(expected, str) else [expected]
        labelled = exists().where(
            labels.c.document == passages.c.document,
            labels.c.key == sanitize(key),
            labels.c.value.in_([_label(value) for value in values]),
        )
        # A record may have a field of its own called `source`.
        conditions.append(or_(labelled, _source_is_under(values)) if key == "source" else labelled)
    return and_(*conditions) if conditions else None


def check_filter_keys(connection: Connection, collection: int, where: Where) -> None:
    """Raise if no document has one of the keys, so that a typo does not look like an empty result."""
    query = select(labels.c.key).select_from(labels.join(documents).join(sources))
    query = query.where(sources.c.collection == collection)
    for key in where:
        if key != "source" and not connection.scalar(query.where(labels.c.key == sanitize(key)).limit(1)):
            known = ["source", *sorted(connection.scalars(query.distinct().limit(200)))]
            hint = did_you_mean(key, known) or f" Filter by one of: {', '.join(known[:30])}."
            raise BadInput(f"No document has the metadata {key!r}.{hint}", code="UNKNOWN_FILTER")


def _label(value: object) -> str:
    is_integral = isinstance(value, float) and value.is_integer()
    text = str(value).removesuffix(".0") if is_integral else str(value)
    return " ".join(sanitize(text).split()).casefold()


def _source_is_under(paths: Sequence[object]) -> ColumnElement[bool]:
    folders = [sanitize(str(path)).removeprefix("./").rstrip("/") + "/" for path in paths]
    document, source = documents.alias(), sources.alias()
    return exists().where(
        document.c.id == passages.c.document,
        source.c.id == document.c.source,
        or_(false(), *(func.substr(source.c.name + "/", 1, len(folder)) == folder for folder in folders)),
    )
