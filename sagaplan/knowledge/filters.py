"""Narrowing a search by metadata."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, exists, false, func, or_, select

from sagaplan.errors import BadInput
from sagaplan.knowledge.hits import Where
from sagaplan.knowledge.passages import storable
from sagaplan.knowledge.records import fields_of
from sagaplan.knowledge.tables import documents, labels, passages, sources
from sagaplan.plan.problems import did_you_mean

_LONGEST = 200

Filter = ColumnElement[bool] | None
"""A condition on a row of `passages`."""


def labels_of(metadata: Mapping[str, Any]) -> set[tuple[str, str]]:
    return {(key, label) for key, value in fields_of(metadata) if len(label := _label(value)) <= _LONGEST}


def filter_of(where: Where | None) -> Filter:
    conditions = []
    for key, given in (where or {}).items():
        values = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
        labelled = exists().where(
            labels.c.document == passages.c.document,
            labels.c.key == storable(key),
            labels.c.value.in_([_label(value) for value in values]),
        )
        # A record may have a field of its own called `source`.
        conditions.append(or_(labelled, _under(values)) if key == "source" else labelled)
    return and_(*conditions) if conditions else None


def refuse_unknown_keys(connection: Connection, collection: int, where: Where) -> None:
    """A mistyped key must not pass for a search that found nothing."""
    query = select(labels.c.key).select_from(labels.join(documents).join(sources))
    query = query.where(sources.c.collection == collection)
    for key in where:
        if key != "source" and not connection.scalar(query.where(labels.c.key == storable(key)).limit(1)):
            known = ["source", *sorted(connection.scalars(query.distinct().limit(200)))]
            hint = did_you_mean(key, known) or f" Filter by one of: {', '.join(known[:30])}."
            raise BadInput(f"No document has the metadata {key!r}.{hint}", code="UNKNOWN_FILTER")


def _label(value: object) -> str:
    whole = isinstance(value, float) and value.is_integer()
    text = str(value).removesuffix(".0") if whole else str(value)
    return " ".join(storable(text).split()).casefold()


def _under(places: Sequence[object]) -> ColumnElement[bool]:
    folders = [storable(str(place)).removeprefix("./").rstrip("/") + "/" for place in places]
    document, source = documents.alias(), sources.alias()
    return exists().where(
        document.c.id == passages.c.document,
        source.c.id == document.c.source,
        or_(false(), *(func.substr(source.c.name + "/", 1, len(folder)) == folder for folder in folders)),
    )
