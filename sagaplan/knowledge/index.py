"""Changing one collection of the index."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Engine, Row, Table, select

from sagaplan.errors import SetupError
from sagaplan.knowledge import lexical, vectors
from sagaplan.knowledge.filters import labels_of
from sagaplan.knowledge.passages import Content, in_context
from sagaplan.knowledge.tables import (
    batches,
    collections,
    documents,
    everything,
    labels,
    next_id,
    passages,
    sources,
    take_turn,
)
from sagaplan.store.database import transaction


@dataclass(frozen=True)
class Version:
    """A file as it is now."""

    name: str
    digest: str
    content: Content
    given_metadata: Mapping[str, Any]

    def texts(self) -> list[str]:
        return [
            in_context(document.title, passage.heading, passage.text)
            for document in self.content.documents
            for passage in document.passages
        ]


@dataclass(frozen=True)
class Change:
    """What one transaction writes. All that is slow is worked out beforehand, with no lock held."""

    versions: Sequence[Version] = ()
    removed: Sequence[str] = ()
    model: str | None = None
    terms: Mapping[str, str] = field(default_factory=dict)
    vectors: Mapping[str, bytes] = field(default_factory=dict)


def find_collection(connection: Connection, name: str) -> Row[Any] | None:
    return connection.execute(select(collections).where(collections.c.name == name)).first()


def refuse_mismatch(collection: Row[Any] | None, model: str | None, vector: bytes | None = None) -> None:
    """Vectors of two models cannot be compared, and a passage without one would never be found by meaning."""
    if collection is None or not collection.passages:
        return
    if collection.model != model:
        built, asked = (
            f"the model {name!r}" if name else "no embeddings" for name in (collection.model, model)
        )
    elif vector and vectors.dimensions_of(vector) != collection.dimensions:
        built = f"{collection.dimensions} dimensions"
        asked = f"a model that gives {vectors.dimensions_of(vector)}"
    else:
        return
    raise SetupError(
        f"The knowledge collection {collection.name!r} was indexed with {built}, and [knowledge] now has "
        f"{asked}. Change that back, or run `sagaplan knowledge remove --all` and add the files again.",
        code="KNOWLEDGE_MISMATCH",
    )


def stored_vectors(connection: Connection, collection: int, names: Sequence[str]) -> dict[str, bytes]:
    query = select(documents.c.title, passages.c.heading, passages.c.text, passages.c.vector)
    query = query.select_from(everything).where(sources.c.collection == collection)
    return {
        in_context(row.title, row.heading, row.text): row.vector
        for batch in batches(names)
        for row in connection.execute(query.where(sources.c.name.in_(batch)))
    }


def write(engine: Engine, name: str, change: Change) -> None:
    with transaction(engine) as connection:
        take_turn(connection)
        collection = _ready(connection, name, change)
        removed = _delete(
            connection, collection.id, [*change.removed, *(one.name for one in change.versions)]
        )
        rows = _insert(connection, collection.id, change)
        growth = lexical.update(connection, collection.id, {row["id"]: row["terms"] for row in rows}, removed)
        if rows and collection.vector_table:
            vectors.insert(connection, collection.vector_table, {row["id"]: row["vector"] for row in rows})
        totals = collections.update().values(
            passages=collection.passages + len(rows) - len(removed),
            length=collection.length + growth,
            revision=collection.revision + 1,
        )
        connection.execute(totals.where(collections.c.id == collection.id))


def _ready(connection: Connection, name: str, change: Change) -> Row[Any]:
    """Return the collection. An empty one takes on the model of whatever is added to it."""
    if find_collection(connection, name) is None:
        connection.execute(collections.insert().values(id=next_id(connection, collections), name=name))
    this = collections.c.name == name
    collection = connection.execute(select(collections).where(this)).one()
    sample = next(iter(change.vectors.values()), None)
    if change.versions:
        refuse_mismatch(collection, change.model, sample)
    if collection.passages:
        return collection
    if collection.vector_table:
        connection.exec_driver_sql(f"DROP TABLE {collection.vector_table}")
    dimensions = vectors.dimensions_of(sample) if sample else None
    table = vectors.create_table(connection, collection.id, dimensions) if dimensions else None
    adopt = collections.update().values(model=change.model, dimensions=dimensions, vector_table=table)
    connection.execute(adopt.where(this))
    return connection.execute(select(collections).where(this)).one()


def _delete(connection: Connection, collection: int, names: Sequence[str]) -> dict[int, str]:
    """Return the terms of the passages that went."""
    gone: dict[int, str] = {}
    for batch in batches(names):
        these = (sources.c.collection == collection) & sources.c.name.in_(batch)
        query = select(passages.c.id, passages.c.terms).select_from(everything).where(these)
        gone |= {row.id: row.terms for row in connection.execute(query)}
        connection.execute(sources.delete().where(these))
    return gone


def _insert(connection: Connection, collection: int, change: Change) -> list[dict[str, Any]]:
    """Return the rows of the new passages."""
    rows: dict[Table, list[dict[str, Any]]] = {sources: [], documents: [], passages: [], labels: []}
    first = {table: next_id(connection, table) for table in (sources, documents, passages)}

    def add(table: Table, **values: Any) -> int:
        number = first[table] + len(rows[table])
        rows[table].append({"id": number, **values})
        return number

    for version in change.versions:
        own, given = version.content.metadata, dict(version.given_metadata)
        source = add(
            sources,
            collection=collection,
            name=version.name,
            digest=version.digest,
            passages=sum(len(document.passages) for document in version.content.documents),
            own_metadata=own,
            given_metadata=given,
        )
        for document in version.content.documents:
            owner = add(
                documents, source=source, title=document.title, key=document.key, record=document.record
            )
            pairs = labels_of(own | given) | labels_of(document.record or {})
            rows[labels] += [{"document": owner, "key": key, "value": value} for key, value in pairs]
            for position, passage in enumerate(document.passages, 1):
                text = in_context(document.title, passage.heading, passage.text)
                found = {"terms": change.terms[text], "vector": change.vectors.get(text)}
                add(passages, document=owner, position=position, **vars(passage), **found)
    for table, values in rows.items():
        if values:
            connection.execute(table.insert(), values)
    return rows[passages]
