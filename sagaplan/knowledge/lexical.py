"""Search by words. The database's text index makes a shortlist, and BM25 orders it.

BM25 is worked out here because PostgreSQL's ranking ignores how rare a word is, and SQLite's counts
across collections and scores every row that holds any word.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from sqlalchemy import Connection, Row, Select, cast, column, exists, func, literal, select, table, text
from sqlalchemy.dialects.postgresql import TSQUERY

from sagaplan.knowledge.filters import Filter
from sagaplan.knowledge.tables import batches, frequencies, passages
from sagaplan.knowledge.terms import characters, is_code, terms

POSTINGS = 4000
"""The shortlist comes from the query's rarest words, as many as occur this often between them."""

_MOST_WORDS = 64
_K1, _B = 1.2, 0.75

_words = table("knowledge_words", column("rowid"), column("passage"), column("words"), column("rank"))
_COUNT = text(
    "INSERT INTO knowledge_frequencies VALUES (:collection, :term, :change) ON CONFLICT (collection, term) "
    "DO UPDATE SET passages = knowledge_frequencies.passages + excluded.passages"
)


@dataclass(frozen=True)
class Matches:
    scores: dict[int, float]
    """From 0 to 1: about the share of the query that a passage matches, with rare words counting more."""
    exact: set[int]
    """The passages that hold a code that the query names."""


def terms_to_store(passage: str) -> str:
    return " ".join(terms(passage) + characters(passage))


def update(
    connection: Connection, collection: int, added: Mapping[int, str], removed: Mapping[int, str]
) -> int:
    """Keep the text index in step with these passages' terms, and return the change in their total."""
    if connection.dialect.name == "sqlite":
        statement = "INSERT INTO knowledge_words (knowledge_words, rowid, words) VALUES (:order, :id, :words)"
        rows = [
            {"order": order, "id": number, "words": " ".join(_scoped(collection, stored.split()))}
            for order, changed in (("delete", removed), (None, added))
            for number, stored in changed.items()
        ]
    else:
        statement = "INSERT INTO knowledge_words VALUES (:id, CAST(:words AS tsvector))"
        rows = [{"id": number, "words": _tsvector(collection, stored)} for number, stored in added.items()]
    if rows:
        connection.execute(text(statement), rows)
    _recount(connection, collection, added, removed)
    return sum(len(one.split()) for one in added.values()) - sum(len(one.split()) for one in removed.values())


def search(connection: Connection, collection: Row[Any], query: str, where: Filter, size: int) -> Matches:
    asked = sorted(set(terms(query)))
    counts = _frequencies(connection, collection.id, asked)
    weights = {
        term: math.log(1 + (collection.passages - counts.get(term, 0) + 0.5) / (counts.get(term, 0) + 0.5))
        for term in asked
    }
    words = sorted(counts, key=lambda term: (counts[term], term))[:_MOST_WORDS]
    if not words:
        return Matches({}, set())

    def holding(chosen: Sequence[str], *, every: bool = False) -> Select[Any]:
        wanted = {term: weights[term] for term in chosen}
        return _holding(connection.dialect.name, collection.id, wanted, where, every)

    def score(ids: Select[Any]) -> None:
        rows = select(passages.c.id, passages.c.terms).where(passages.c.id.in_(ids.limit(size)))
        for number, stored in connection.execute(rows):
            found[number] = stored.split()
            scores[number] = _bm25(found[number], weights, collection.length / collection.passages)

    found: dict[int, list[str]] = {}
    scores: dict[int, float] = {}
    split = max(1, sum(total <= POSTINGS for total in accumulate(counts[term] for term in words)))
    rare, common = words[:split], words[split:]
    score(holding(rare))
    if common and len(found) == size:
        score(holding(words, every=True))
    # Ranking by the common words is slow, and worth it only if a passage could come first by them alone.
    if max(scores.values(), default=0) < sum(weights[term] for term in common):
        score(holding(words))
    elif common and len(found) < size:
        score(holding(common).order_by(None))
    # A code that many passages hold, such as UTF-8, names no one thing.
    codes = {term for term in words if is_code(term) and counts[term] <= size}
    whole = max([sum(weights.values()), *scores.values()])
    exact = {number for number, held in found.items() if not codes.isdisjoint(held)}
    return Matches({number: score / whole for number, score in scores.items()}, exact)


def _bm25(held: list[str], weights: Mapping[str, float], average: float) -> float:
    damping = _K1 * (1 - _B + _B * len(held) / average)
    counts = Counter(filter(weights.__contains__, held))
    return math.fsum(weights[term] * count * (_K1 + 1) / (count + damping) for term, count in counts.items())


def _holding(
    dialect: str, collection: int, weights: Mapping[str, float], where: Filter, every: bool
) -> Select[Any]:
    scoped = _scoped(collection, list(weights))
    if dialect == "sqlite":
        number = _words.c.rowid
        match = _words.c.words.op("MATCH")(
            (" AND " if every else " OR ").join(f'"{term}"' for term in scoped)
        )
        query = select(number).where(match).order_by(text("bm25(knowledge_words)"))
    else:
        number = _words.c.passage
        match = _words.c.words.op("@@")(
            cast(("&" if every else "|").join(f"'{term}'" for term in scoped), TSQUERY)
        )
        ranks = [
            func.ts_rank(_words.c.words, cast(f"'{term}'", TSQUERY), 1) * weight
            for term, weight in zip(scoped, weights.values(), strict=True)
        ]
        query = select(number).where(match).order_by(sum(ranks, literal(0.0)).desc(), number)
    if where is None:
        return query
    return query.where(exists().where(passages.c.id == number, where).correlate(_words))


def _scoped(collection: int, found: Sequence[str]) -> list[str]:
    # A term is letters, digits and joiners, so it needs no escaping in either query language.
    return [f"{collection}:{term}" for term in found]


def _tsvector(collection: int, stored: str) -> str:
    return " ".join(f"'{term}':{at}" for at, term in enumerate(_scoped(collection, stored.split()), 1))


def _frequencies(connection: Connection, collection: int, asked: Sequence[str]) -> dict[str, int]:
    query = select(frequencies.c.term, frequencies.c.passages).where(frequencies.c.collection == collection)
    return {
        term: count
        for batch in batches(asked)
        for term, count in connection.execute(query.where(frequencies.c.term.in_(batch)))
    }


def _recount(
    connection: Connection, collection: int, added: Mapping[int, str], removed: Mapping[int, str]
) -> None:
    changes = Counter(term for stored in added.values() for term in set(stored.split()))
    changes.subtract(Counter(term for stored in removed.values() for term in set(stored.split())))
    rows = [
        {"collection": collection, "term": term, "change": change}
        for term, change in sorted(changes.items())
        if change
    ]
    if rows:
        connection.execute(_COUNT, rows)
    unused = frequencies.delete().where(frequencies.c.collection == collection, frequencies.c.passages == 0)
    for batch in batches([term for term, change in changes.items() if change < 0]):
        connection.execute(unused.where(frequencies.c.term.in_(batch)))
