"""Brings an index of release 0.1.0 up to date from what it holds. It needs neither the files nor a model."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from sagaplan.knowledge import lexical
from sagaplan.knowledge.passages import fits, with_context
from sagaplan.knowledge.tables import (
    batches,
    collections,
    documents,
    passages,
    passages_with_sources,
    sources,
)
from sagaplan.knowledge.text_tables import find_tables

_SET_TERMS = passages.update().where(passages.c.id == bindparam("number")).values(terms=bindparam("new"))
_PASSAGES = (
    select(documents.c.title, *passages.c["id", "document", "heading", "terms", "text"])
    .select_from(passages_with_sources)
    .order_by(passages.c.document, passages.c.position)
)


def upgrade(connection: Connection) -> None:
    for source in connection.execute(select(*sources.c["id", "collection", "name"])).all():
        rows = connection.execute(_PASSAGES.where(sources.c.id == source.id)).all()
        for batch in batches(rows):
            _renew_terms(connection, source.collection, batch)
        if source.name.lower().endswith(".pdf") or _may_have_cut_a_table(rows):
            # The next `add` then reads the file again, although it has not changed.
            connection.execute(sources.update().where(sources.c.id == source.id).values(digest=""))


def _renew_terms(connection: Connection, collection: int, rows: Sequence[Row[Any]]) -> None:
    terms = {row.id: lexical.terms_to_store(with_context(row.title, row.heading, row.text)) for row in rows}
    if old := {row.id: row.terms for row in rows if row.terms != terms[row.id]}:
        new = {number: terms[number] for number in old}
        connection.execute(_SET_TERMS, [{"number": number, "new": one} for number, one in new.items()])
        growth = lexical.update(connection, collection, new, old)
        total = collections.update().values(length=collections.c.length + growth)
        connection.execute(total.where(collections.c.id == collection))


def _may_have_cut_a_table(rows: Sequence[Row[Any]]) -> bool:
    sections = groupby(rows, lambda row: (row.document, row.heading))
    texts = ("\n".join(row.text for row in section) for _, section in sections)
    return any(not fits(text) and find_tables(text) for text in texts)
