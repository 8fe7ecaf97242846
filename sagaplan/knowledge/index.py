"""Writes changes to one collection of the index."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Engine, Row, Table, select

from sagaplan.errors import SetupError
from sagaplan.knowledge import lexical, vectors
from sagaplan.knowledge.filters import metadata_labels
from sagaplan.knowledge.passages import Content, with_context
from sagaplan.knowledge.tables import (
    batches,
    collections,
    documents,
    labels,
    lock_for_writing,
    next_id,
    passages,
    passages_with_sources,
    sources,
)
from sagaplan.store.database import transaction


@dataclass(frozen=True)
class SourceVersion:
    """The current content of a file."""

    name: str
    digest: str
    content: Content
    given_metadata: Mapping[str, Any]

    def texts(self) -> list[str]:
        return [
            with_context(document.title, passage.heading, passage.text)
            for document in self.content.documents
            for passage in document.passages
        ]


@dataclass(frozen=True)
class Change:
    """What one transaction writes. The slow parts are computed beforehand, while no lock is held."""

    versions: Sequence[SourceVersion] = ()
    removed: Sequence[str] = ()
    model: str | None = None
    terms: Mapping[str, str] = field(default_factory=dict)
    vectors: Mapping[str, bytes] = field(default_factory=dict)


def find_collection(connection: Connection, name: str) -> Row[Any] | None:
    return connection.execute(select(collections).where(collections.c.name == name)).first()


def check_embedding_model(
    collection: Row[Any] | None, model: str | None, vector: bytes | None = None
) -> None:
    """Raise if the collection was indexed with another model, or with vectors of another size.

    The vectors of two models cannot be compared, and vector search would never find a passage that has no
    vector.
    """
    if collection is None or not collection.passages:
        return
    if collection.model != model:
        built, configured = (
            f"the model {name!r}" if name else "no embeddings" for name in (collection.model, model)
        )
    elif vector and vectors.dimensions_of(vector) != collection.dimensions:
        built = f"{collection.dimensions} dimensions"
        configured = f"a model that gives {vectors.dimensions_of(vector)}"
    else:
        return
    raise SetupError(
        f"The knowledge collection {collection.name!r} was indexed with {built}, and [knowledge] now has "
        f"{configured}. Change that back, or run `sagaplan knowledge remove --all` and add the files again.",
        code="KNOWLEDGE_MISMATCH",
    )


def stored_vectors(connection: Connection, collection: int, names: Sequence[str]) -> dict[str, bytes]:
    """Return the stored vectors of these files by text, so that unchanged passages are not embedded again."""
    query = select(documents.c.title, passages.c.heading, passages.c.text, passages.c.vector)
    query = query.select_from(passages_with_sources).where(sources.c.collection == collection)
    return {
        with_context(row.title, row.heading, row.text): row.vector
        for batch in batches(names)
        for row in connection.execute(query.where(sources.c.name.in_(batch)))
    }


def write(engine: Engine, name: str, change: Change) -> None:
    with transaction(engine, slow=True) as connection:
        lock_for_writing(connection)
        collection = _prepare_collection(connection, name, change)
        removed = _delete(
            connection, collection.id, [*change.removed, *(version.name for version in change.versions)]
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


def _prepare_collection(connection: Connection, name: str, change: Change) -> Row[Any]:
    """Return the collection, creating it if needed. An empty one adopts the model of the change."""
    if find_collection(connection, name) is None:
        connection.execute(collections.insert().values(id=next_id(connection, collections), name=name))
    by_name = collections.c.name == name
    collection = connection.execute(select(collections).where(by_name)).one()
    sample = next(iter(change.vectors.values()), None)
    if change.versions:
        check_embedding_model(collection, change.model, sample)
    if collection.passages:
        return collection
    if collection.vector_table:
        connection.exec_driver_sql(f"DROP TABLE {collection.vector_table}")
    dimensions = vectors.dimensions_of(sample) if sample else None
    table = vectors.create_table(connection, collection.id, dimensions) if dimensions else None
    set_model = collections.update().values(model=change.model, dimensions=dimensions, vector_table=table)
    connection.execute(set_model.where(by_name))
    return connection.execute(select(collections).where(by_name)).one()


def _delete(connection: Connection, collection: int, names: Sequence[str]) -> dict[int, str]:
    """Delete these files from the index, and return the terms of their passages."""
    removed_terms: dict[int, str] = {}
    for batch in batches(names):
        selected = (sources.c.collection == collection) & sources.c.name.in_(batch)
        query = select(passages.c.id, passages.c.terms).select_from(passages_with_sources).where(selected)
        removed_terms |= {row.id: row.terms for row in connection.execute(query)}
        connection.execute(sources.delete().where(selected))
    return removed_terms


def _insert(connection: Connection, collection: int, change: Change) -> list[dict[str, Any]]:
    """Insert the change's files, and return the rows of their passages."""
    rows: dict[Table, list[dict[str, Any]]] = {sources: [], documents: [], passages: [], labels: []}
    first_ids = {table: next_id(connection, table) for table in (sources, documents, passages)}

    def add(table: Table, **values: Any) -> int:
        number = first_ids[table] + len(rows[table])
        rows[table].append({"id": number, **values})
        return number

    for version in change.versions:
        own_metadata, given_metadata = version.content.metadata, dict(version.given_metadata)
        source = add(
            sources,
            collection=collection,
            name=version.name,
            digest=version.digest,
            passages=sum(len(document.passages) for document in version.content.documents),
            own_metadata=own_metadata,
            given_metadata=given_metadata,
        )
        for document in version.content.documents:
            document_id = add(
                documents, source=source, title=document.title, key=document.key, record=document.record
            )
            pairs = metadata_labels(own_metadata | given_metadata) | metadata_labels(document.record or {})
            rows[labels] += [{"document": document_id, "key": key, "value": value} for key, value in pairs]
            for position, passage in enumerate(document.passages, 1):
                text = with_context(document.title, passage.heading, passage.text)
                search_columns = {"terms": change.terms[text], "vector": change.vectors.get(text)}
                add(passages, document=document_id, position=position, **vars(passage), **search_columns)
    for table, values in rows.items():
        if values:
            connection.execute(table.insert(), values)
    return rows[passages]
