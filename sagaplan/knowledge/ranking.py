"""Combines the scores of a search, and turns the best passages into hits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, Row, select

from sagaplan.knowledge.hits import Hit
from sagaplan.knowledge.lexical import Matches
from sagaplan.knowledge.passages import with_context
from sagaplan.knowledge.tables import batches, documents, passages, passages_with_sources, sources

RERANK_CANDIDATES = 20
_RELEVANT_GAIN = 0.55
"""Chosen with benchmarks/relevance.py."""

_COLUMNS = select(
    *passages.c["id", "document", "position", "heading", "page", "text"],
    *documents.c["title", "key", "record"],
    *sources.c["name", "own_metadata", "given_metadata"],
).select_from(passages_with_sources)


@dataclass(frozen=True)
class Candidate:
    row: Row[Any]
    merit: float
    exact: bool
    relevance: float
    before: str = ""
    after: str = ""

    @property
    def score(self) -> float:
        """The merit, plus 1 for an exact match of a code.

        Merit is at most 1, so no model can rank a similar code above the one in the query.
        """
        return self.merit + self.exact

    def hit(self) -> Hit:
        row = self.row
        return Hit(
            id=f"{row.name}#{row.key or row.position}",
            source=row.name,
            text=row.text,
            score=round(self.score, 4),
            heading=row.heading,
            page=row.page,
            record=row.record or {},
            metadata=row.own_metadata | row.given_metadata,
            before=self.before,
            after=self.after,
            relevance=round(self.relevance, 4),
        )


def fuse(by_words: Matches, cosines: Mapping[int, float]) -> Matches:
    """Average the keyword and vector scores.

    Scores are averaged instead of ranks because the best keyword match may be a poor one, for example when
    the query and the documents are in different languages.
    """
    vector_scores = dict(zip(cosines, _min_max_scale(list(cosines.values())), strict=True))
    by_meaning, numbers = _relevance_by_meaning(cosines), {*by_words.scores, *cosines}
    return Matches(
        {number: (by_words.scores.get(number, 0) + vector_scores.get(number, 0)) / 2 for number in numbers},
        by_words.exact,
        {number: max(by_words.relevance.get(number, 0), by_meaning.get(number, 0)) for number in numbers},
    )


def _relevance_by_meaning(cosines: Mapping[int, float]) -> dict[int, float]:
    """Judge a passage by how far it has come from the farthest of the shortlist towards the query itself.

    A cosine alone says little, because some models give unrelated texts 0 and others 0.7.
    """
    floor = min(cosines.values(), default=0)
    gains = {number: (cosine - floor) / max(1 - floor, 1e-3) for number, cosine in cosines.items()}
    return {number: gain / (gain + _RELEVANT_GAIN) for number, gain in gains.items()}


def at_least(matches: Matches, relevance: float) -> Matches:
    scores = matches.scores.items()
    return replace(
        matches, scores={one: score for one, score in scores if round(matches.relevance[one], 4) >= relevance}
    )


def top_candidates(connection: Connection, matches: Matches, count: int) -> list[Candidate]:
    """Read the best passages from the database, at most one for each record."""
    scores, exact = matches.scores, matches.exact
    order = sorted(scores, key=lambda number: (-scores[number] - (number in exact), number))
    chosen: dict[tuple[int, int], Candidate] = {}
    for batch in batches(order, 2 * count):
        rows = {row.id: row for row in connection.execute(_COLUMNS.where(passages.c.id.in_(batch)))}
        for row in map(rows.__getitem__, batch):
            unit = row.document, 0 if row.key else row.position
            chosen.setdefault(
                unit, Candidate(row, scores[row.id], row.id in exact, matches.relevance[row.id])
            )
            if len(chosen) == count:
                return list(chosen.values())
    return list(chosen.values())


def with_neighbours(connection: Connection, candidate: Candidate, distance: int) -> Candidate:
    row = candidate.row
    if not distance or row.key:
        return candidate
    near = passages.c.position.between(row.position - distance, row.position + distance)
    query = select(passages.c.position, passages.c.text).where(passages.c.document == row.document, near)
    others = connection.execute(query.order_by(passages.c.position)).all()
    return replace(
        candidate,
        before="\n\n".join(text for position, text in others if position < row.position),
        after="\n\n".join(text for position, text in others if position > row.position),
    )


def rerank(
    candidates: Sequence[Candidate], score_texts: Callable[[list[str]], list[float]]
) -> list[Candidate]:
    """Average each merit with the reranker's score.

    The reranker counts for only half, because it knows little of a field's specialist terms.
    """
    rerank_scores = _min_max_scale(
        score_texts(
            [
                with_context(candidate.row.title, candidate.row.heading, candidate.row.text)
                for candidate in candidates
            ]
        )
    )
    rescored = [
        replace(candidate, merit=(candidate.merit + rerank_score) / 2)
        for candidate, rerank_score in zip(candidates, rerank_scores, strict=True)
    ]
    return sorted(rescored, key=lambda candidate: -candidate.score)


def _min_max_scale(scores: Sequence[float]) -> list[float]:
    """Scale scores to the range from 0 to 1, because each model has its own range."""
    low, high = min(scores, default=0), max(scores, default=0)
    return [(score - low) / (high - low) if high > low else 1.0 for score in scores]
