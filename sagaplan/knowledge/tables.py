"""The index's tables. They are made on first use, so they have a format number of their own."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from sqlalchemy import (
    JSON,
    Column,
    Connection,
    Engine,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    func,
    inspect,
    select,
)

from sagaplan.errors import SetupError
from sagaplan.store.database import transaction

FORMAT = 2
"""Increase this when the tables change, or when the output of `terms` changes, and extend `upgrade`."""

_LOCK = int.from_bytes(b"sagaknow")
_schema = MetaData()

T = TypeVar("T")


def _id() -> Column[int]:
    # Writers hold a lock and number their own rows, which lets them insert in bulk.
    return Column("id", Integer, primary_key=True, autoincrement=False)


def _parent_column(name: str, *, index: bool = False) -> Column[int]:
    owner = ForeignKey(f"knowledge_{name}s.id", ondelete="CASCADE")
    return Column(name, Integer, owner, nullable=False, index=index)


formats = Table("knowledge_format", _schema, Column("number", Integer, primary_key=True, autoincrement=False))
collections = Table(
    "knowledge_collections",
    _schema,
    _id(),
    Column("name", Text, nullable=False, unique=True),
    Column("model", Text),
    Column("dimensions", Integer),
    Column("vector_table", Text),
    Column("passages", Integer, nullable=False, default=0),
    Column("length", Integer, nullable=False, default=0),
    Column("revision", Integer, nullable=False, default=0),
)
sources = Table(
    "knowledge_sources",
    _schema,
    _id(),
    _parent_column("collection"),
    Column("name", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("passages", Integer, nullable=False),
    Column("own_metadata", JSON, nullable=False),
    Column("given_metadata", JSON, nullable=False),
    UniqueConstraint("collection", "name"),
)
documents = Table(
    "knowledge_documents",
    _schema,
    _id(),
    _parent_column("source", index=True),
    Column("title", Text, nullable=False),
    Column("key", Text),
    Column("record", JSON),
)
labels = Table(
    "knowledge_labels",
    _schema,
    _parent_column("document"),
    Column("key", Text, nullable=False),
    Column("value", Text, nullable=False),
    Index("knowledge_labels_of_document", "document", "key", "value"),
)
passages = Table(
    "knowledge_passages",
    _schema,
    _id(),
    _parent_column("document"),
    Column("position", Integer, nullable=False),
    Column("heading", Text),
    Column("page", Integer),
    Column("terms", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("vector", LargeBinary),
    UniqueConstraint("document", "position"),
)
frequencies = Table(
    "knowledge_frequencies",
    _schema,
    Column("collection", Integer, primary_key=True),
    Column("term", Text, primary_key=True),
    Column("passages", Integer, nullable=False),
    sqlite_with_rowid=False,
)
passages_with_sources = passages.join(documents).join(sources)

_TEXT_SEARCH = {
    "sqlite": [
        "CREATE VIRTUAL TABLE knowledge_words "
        "USING fts5(words, content='', tokenize=\"ascii tokenchars '-_.:/'\")"
    ],
    "postgresql": [
        "CREATE TABLE knowledge_words (passage integer PRIMARY KEY "
        "REFERENCES knowledge_passages ON DELETE CASCADE, words tsvector NOT NULL)",
        # Every search would read through the list of pending entries that fastupdate keeps.
        "CREATE INDEX knowledge_words_search ON knowledge_words USING gin (words) WITH (fastupdate = off)",
    ],
}


def prepare(engine: Engine, upgrade: Callable[[Connection], None]) -> None:
    """Create the tables if there are none, upgrade older ones, and raise if they are newer."""
    with transaction(engine, write=False) as connection:
        number = _stored_format(connection)
    if number is None or number < FORMAT:
        with transaction(engine, slow=True) as connection:
            lock_for_writing(connection)
            number = _stored_format(connection) or _create(connection)
            if number < FORMAT:
                upgrade(connection)
                connection.execute(formats.update().values(number=(number := FORMAT)))
    if number != FORMAT:
        raise SetupError(
            f"The knowledge index has format {number}, and this sagaplan reads format {FORMAT}. "
            "Upgrade sagaplan, or drop the knowledge_* tables and add the files again.",
            code="KNOWLEDGE_FORMAT",
        )


def lock_for_writing(connection: Connection) -> None:
    """Block other writers until this transaction ends. On SQLite, beginning it has already done that."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))


def next_id(connection: Connection, table: Table) -> int:
    return int(connection.scalar(select(func.max(table.c.id))) or 0) + 1


def batches(items: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _stored_format(connection: Connection) -> int | None:
    return (
        connection.scalar(select(formats.c.number)) if inspect(connection).has_table(formats.name) else None
    )


def _create(connection: Connection) -> int:
    _schema.create_all(connection)
    for statement in _TEXT_SEARCH[connection.dialect.name]:
        connection.exec_driver_sql(statement)
    connection.execute(formats.insert().values(number=FORMAT))
    return FORMAT
