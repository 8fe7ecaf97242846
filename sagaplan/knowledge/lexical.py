"""Keyword search. The database's full-text index produces a shortlist, and BM25 ranks it.

BM25 is computed here because PostgreSQL's ranking ignores how rare a word is, and because SQLite's counts
words across collections and scores every row that contains any of the words.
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
from sagaplan.knowledge.hits import RELEVANT
from sagaplan.knowledge.tables import batches, frequencies, passages
from sagaplan.knowledge.terms import characters, is_code, terms

POSTINGS = 4000
"""The shortlist is built from the query's rarest words, up to this many occurrences in total."""

_MAX_QUERY_TERMS = 64
_K1, _B = 1.2, 0.75
_SMALLEST_SAMPLE = 50
_RELEVANT_STRENGTH = 0.85
"""Chosen with benchmarks/relevance.py."""

_words = table("knowledge_words", column("rowid"), column("passage"), column("words"), column("rank"))
_UPDATE_FREQUENCY = text(
    "INSERT INTO knowledge_frequencies VALUES (:collection, :term, :change) ON CONFLICT (collection, term) "
    "DO UPDATE SET passages = knowledge_frequencies.passages + excluded.passages"
)


@dataclass(frozen=True)
class Matches:
    scores: dict[int, float]
    """From 0 to 1: roughly the share of the query that a passage matches. Rare words count for more."""
    exact: set[int]
    """The passages that contain a code from the query."""
    relevance: dict[int, float]
    """From 0 to 1, on the same scale for every query."""


def terms_to_store(passage: str) -> str:
    return " ".join(terms(passage) + characters(passage))


def update(
    connection: Connection, collection: int, added: Mapping[int, str], removed: Mapping[int, str]
) -> int:
    """Update the full-text index for the added and removed passages. Return the change in total terms."""
    if connection.dialect.name == "sqlite":
        statement = "INSERT INTO knowledge_words (knowledge_words, rowid, words) VALUES (:order, :id, :words)"
        rows = [
            {
                "order": order,
                "id": number,
                "words": " ".join(_prefix_with_collection(collection, stored.split())),
            }
            for order, changed in (("delete", removed), (None, added))
            for number, stored in changed.items()
        ]
    else:
        statement = (
            "INSERT INTO knowledge_words VALUES (:id, CAST(:words AS tsvector)) "
            "ON CONFLICT (passage) DO UPDATE SET words = excluded.words"
        )
        rows = [{"id": number, "words": _tsvector(collection, stored)} for number, stored in added.items()]
    if rows:
        connection.execute(text(statement), rows)
    _recount(connection, collection, added, removed)
    return sum(len(stored.split()) for stored in added.values()) - sum(
        len(stored.split()) for stored in removed.values()
    )


def search(connection: Connection, collection: Row[Any], query: str, where: Filter, size: int) -> Matches:
    query_terms = sorted(set(terms(query)))
    counts = _frequencies(connection, collection.id, query_terms)
    weights = {term: _weight(counts.get(term, 0), collection.passages) for term in query_terms}
    words = sorted(counts, key=lambda term: (counts[term], term))[:_MAX_QUERY_TERMS]
    if not words:
        return Matches({}, set(), {})

    def containing(chosen: Sequence[str], *, match_all: bool = False) -> Select[Any]:
        chosen_weights = {term: weights[term] for term in chosen}
        return _select_containing(connection.dialect.name, collection.id, chosen_weights, where, match_all)

    def score(ids: Select[Any]) -> None:
        rows = select(passages.c.id, passages.c.terms).where(passages.c.id.in_(ids.limit(size)))
        for number, stored in connection.execute(rows):
            terms_by_passage[number] = stored.split()
            scores[number] = _bm25(terms_by_passage[number], weights, collection.length / collection.passages)

    terms_by_passage: dict[int, list[str]] = {}
    scores: dict[int, float] = {}
    split = max(1, sum(total <= POSTINGS for total in accumulate(counts[term] for term in words)))
    rare, common = words[:split], words[split:]
    score(containing(rare))
    if common and len(terms_by_passage) == size:
        score(containing(words, match_all=True))
    # Ranking by the common words is slow, and worth it only if a passage could come first by them alone.
    if max(scores.values(), default=0) < sum(weights[term] for term in common):
        score(containing(words))
    elif common and len(terms_by_passage) < size:
        score(containing(common).order_by(None))
    # A code that many passages contain, such as UTF-8, does not identify one thing.
    codes = {term for term in words if is_code(term) and counts[term] <= size}
    max_score = max([sum(weights.values()), *scores.values()])
    exact = {
        number for number, passage_terms in terms_by_passage.items() if not codes.isdisjoint(passage_terms)
    }
    # A few passages cannot show which words are rare.
    total = max(collection.passages, _SMALLEST_SAMPLE)
    rarity = {term: _weight(counts.get(term, 0), total) / _weight(1, total) for term in query_terms}
    relevance = {
        number: max(
            _relevance(score, weights, rarity, terms_by_passage[number]), RELEVANT * (number in exact)
        )
        for number, score in scores.items()
    }
    return Matches({number: score / max_score for number, score in scores.items()}, exact, relevance)


def _relevance(
    score: float, weights: Mapping[str, float], rarity: Mapping[str, float], words: list[str]
) -> float:
    """Judge a match by its share of the query, and by its worth in words that only one passage has.

    The share alone flatters a short query, and the worth alone a long one, which meets some words by chance.
    """
    matched = weights.keys() & words
    found = math.fsum(rarity[term] for term in matched)
    share = found / sum(rarity.values())
    strength = share * found * score / math.fsum(weights[term] for term in matched)
    # A passage that has nearly all of a short query is relevant, however common its words are.
    return max(strength / (strength + _RELEVANT_STRENGTH), 0.75 * share**2)


def _weight(holders: int, total: int) -> float:
    return math.log(1 + (total - holders + 0.5) / (holders + 0.5))


def _bm25(passage_terms: list[str], weights: Mapping[str, float], average: float) -> float:
    damping = _K1 * (1 - _B + _B * len(passage_terms) / average)
    counts = Counter(filter(weights.__contains__, passage_terms))
    return math.fsum(weights[term] * count * (_K1 + 1) / (count + damping) for term, count in counts.items())


def _select_containing(
    dialect: str, collection: int, weights: Mapping[str, float], where: Filter, match_all: bool
) -> Select[Any]:
    prefixed = _prefix_with_collection(collection, list(weights))
    if dialect == "sqlite":
        number = _words.c.rowid
        match = _words.c.words.op("MATCH")(
            (" AND " if match_all else " OR ").join(f'"{term}"' for term in prefixed)
        )
        query = select(number).where(match).order_by(text("bm25(knowledge_words)"))
    else:
        number = _words.c.passage
        match = _words.c.words.op("@@")(
            cast(("&" if match_all else "|").join(f"'{term}'" for term in prefixed), TSQUERY)
        )
        ranks = [
            func.ts_rank(_words.c.words, cast(f"'{term}'", TSQUERY), 1) * weight
            for term, weight in zip(prefixed, weights.values(), strict=True)
        ]
        query = select(number).where(match).order_by(sum(ranks, literal(0.0)).desc(), number)
    if where is None:
        return query
    return query.where(exists().where(passages.c.id == number, where).correlate(_words))


def _prefix_with_collection(collection: int, words: Sequence[str]) -> list[str]:
    # A term has only letters, marks, digits and separators, so it needs no escaping in either query language.
    return [f"{collection}:{term}" for term in words]


def _tsvector(collection: int, stored: str) -> str:
    return " ".join(
        f"'{term}':{position}"
        for position, term in enumerate(_prefix_with_collection(collection, stored.split()), 1)
    )


def _frequencies(connection: Connection, collection: int, query_terms: Sequence[str]) -> dict[str, int]:
    query = select(frequencies.c.term, frequencies.c.passages).where(frequencies.c.collection == collection)
    return {
        term: count
        for batch in batches(query_terms)
        for term, count in connection.execute(query.where(frequencies.c.term.in_(batch)))
    }


def _recount(
    connection: Connection, collection: int, added: Mapping[int, str], removed: Mapping[int, str]
) -> None:
    """Update the number of passages that contain each term."""
    changes = Counter(term for stored in added.values() for term in set(stored.split()))
    changes.subtract(Counter(term for stored in removed.values() for term in set(stored.split())))
    rows = [
        {"collection": collection, "term": term, "change": change}
        for term, change in sorted(changes.items())
        if change
    ]
    if rows:
        connection.execute(_UPDATE_FREQUENCY, rows)
    unused = frequencies.delete().where(frequencies.c.collection == collection, frequencies.c.passages == 0)
    for batch in batches([term for term, change in changes.items() if change < 0]):
        connection.execute(unused.where(frequencies.c.term.in_(batch)))
