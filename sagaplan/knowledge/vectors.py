"""Vector search. It uses pgvector where PostgreSQL has it, and otherwise an exact search in memory."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Float, Row, bindparam, column, select, table, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.types import NullType

from sagaplan.knowledge.filters import Filter
from sagaplan.knowledge.tables import passages, passages_with_sources, sources

_MAX_INDEXED_DIMENSIONS = 2000


def pack(values: Any) -> bytes:
    """Serialise a vector, normalised to length one so that a dot product is the cosine similarity."""
    vector = np.asarray(values, dtype="<f4")
    length = float(np.linalg.norm(vector))
    if vector.ndim != 1 or not 0 < length < np.inf:
        raise ValueError("it is not a list of finite numbers, or is all zeros")
    return np.asarray(vector / length, dtype="<f4").tobytes()


def dimensions_of(packed: bytes) -> int:
    return len(packed) // 4


def create_table(connection: Connection, collection: int, dimensions: int) -> str | None:
    """Create the collection's pgvector table and return its name, or None if that is not possible."""
    if connection.dialect.name != "postgresql" or dimensions > _MAX_INDEXED_DIMENSIONS:
        return None
    name = f"knowledge_vectors_{collection}"
    try:
        with connection.begin_nested():
            connection.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS vector")
            connection.exec_driver_sql(
                f"CREATE TABLE {name} (passage integer PRIMARY KEY REFERENCES knowledge_passages "
                f"ON DELETE CASCADE, embedding vector({dimensions}) NOT NULL)"
            )
            connection.exec_driver_sql(f"CREATE INDEX ON {name} USING hnsw (embedding vector_ip_ops)")
    except DBAPIError:
        # The server lacks the extension, or this account may not turn it on.
        return None
    return name


def insert(connection: Connection, name: str, vectors: Mapping[int, bytes]) -> None:
    rows = [{"id": number, "vector": _literal(vector)} for number, vector in vectors.items()]
    connection.execute(text(f"INSERT INTO {name} VALUES (:id, CAST(:vector AS vector))"), rows)


class VectorSearch:
    """Finds the nearest passages. Without pgvector, it caches the vectors until the collection changes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loaded: tuple[int, NDArray[np.int64], NDArray[np.float32]] | None = None

    def search(
        self, connection: Connection, collection: Row[Any], query: bytes, where: Filter, size: int
    ) -> dict[int, float]:
        """Return the ids of the nearest passages with their cosine similarities."""
        if collection.vector_table:
            return _search_pgvector(connection, collection.vector_table, query, where, size)
        ids, matrix = self._matrix(connection, collection)
        cosines = matrix @ np.frombuffer(query, "<f4")
        if where is not None:
            kept = np.isin(ids, list(connection.scalars(select(passages.c.id).where(where))))
            ids, cosines = ids[kept], cosines[kept]
        return {
            int(ids[position]): float(cosines[position])
            for position in np.argsort(-cosines, kind="stable")[:size]
        }

    def _matrix(
        self, connection: Connection, collection: Row[Any]
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        with self._lock:
            if self._loaded is None or self._loaded[0] != collection.revision:
                query = select(passages.c.id, passages.c.vector).select_from(passages_with_sources)
                rows = connection.execute(query.where(sources.c.collection == collection.id)).all()
                matrix = np.frombuffer(b"".join(row.vector for row in rows), "<f4").reshape(len(rows), -1)
                self._loaded = collection.revision, np.array([row.id for row in rows]), matrix
            return self._loaded[1:]


def _search_pgvector(
    connection: Connection, name: str, query: bytes, where: Filter, size: int
) -> dict[int, float]:
    vectors = table(name, column("passage"), column("embedding"))
    distance = vectors.c.embedding.op("<#>", return_type=Float)(bindparam(None, _literal(query), NullType()))
    nearest = select(vectors.c.passage, distance).limit(size)
    if where is None:
        connection.exec_driver_sql(f"SET LOCAL hnsw.ef_search = {min(1000, size)}")
        nearest = nearest.order_by(distance)
    else:
        # The HNSW index applies the filter after it has chosen the nearest rows, and may be left with none.
        # Adding zero stops the query from using the index.
        nearest = (
            nearest.join(passages, passages.c.id == vectors.c.passage).where(where).order_by(distance + 0)
        )
    return {number: -negated for number, negated in connection.execute(nearest)}


def _literal(packed: bytes) -> str:
    return str(np.frombuffer(packed, "<f4").tolist())
