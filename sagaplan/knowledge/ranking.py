"""From scores to hits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, Row, select

from sagaplan.knowledge.hits import Hit
from sagaplan.knowledge.lexical import Matches
from sagaplan.knowledge.passages import in_context
from sagaplan.knowledge.tables import batches, documents, everything, passages, sources

RERANKED = 20

_COLUMNS = select(
    *passages.c["id", "document", "position", "heading", "page", "text"],
    *documents.c["title", "key", "record"],
    *sources.c["name", "own_metadata", "given_metadata"],
).select_from(everything)


@dataclass(frozen=True)
class Candidate:
    row: Row[Any]
    relevance: float
    exact: bool
    before: str = ""
    after: str = ""

    @property
    def score(self) -> float:
        """Relevance is at most 1, so no model can put a similar code above the one that was asked for."""
        return self.relevance + self.exact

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
        )


def fuse(words: Mapping[int, float], cosines: Mapping[int, float]) -> dict[int, float]:
    """Average scores, not ranks: the best match by words may be a poor one, as across two languages."""
    meaning = dict(zip(cosines, _spread(list(cosines.values())), strict=True))
    return {number: (words.get(number, 0) + meaning.get(number, 0)) / 2 for number in {*words, *meaning}}


def best(connection: Connection, matches: Matches, count: int) -> list[Candidate]:
    """Read the best passages, one for each record."""
    scores, exact = matches.scores, matches.exact
    order = sorted(scores, key=lambda number: (-scores[number] - (number in exact), number))
    chosen: dict[tuple[int, int], Candidate] = {}
    for batch in batches(order, 2 * count):
        rows = {row.id: row for row in connection.execute(_COLUMNS.where(passages.c.id.in_(batch)))}
        for row in map(rows.__getitem__, batch):
            unit = row.document, 0 if row.key else row.position
            chosen.setdefault(unit, Candidate(row, scores[row.id], row.id in exact))
            if len(chosen) == count:
                return list(chosen.values())
    return list(chosen.values())


def with_neighbours(connection: Connection, candidate: Candidate, reach: int) -> Candidate:
    row = candidate.row
    if not reach or row.key:
        return candidate
    near = passages.c.position.between(row.position - reach, row.position + reach)
    query = select(passages.c.position, passages.c.text).where(passages.c.document == row.document, near)
    others = connection.execute(query.order_by(passages.c.position)).all()
    return replace(
        candidate,
        before="\n\n".join(text for position, text in others if position < row.position),
        after="\n\n".join(text for position, text in others if position > row.position),
    )


def rerank(candidates: Sequence[Candidate], judge: Callable[[list[str]], list[float]]) -> list[Candidate]:
    """The reranker gets half of the say, as it knows little of a trade's own words."""
    verdicts = _spread(
        judge([in_context(one.row.title, one.row.heading, one.row.text) for one in candidates])
    )
    judged = [
        replace(one, relevance=(one.relevance + verdict) / 2)
        for one, verdict in zip(candidates, verdicts, strict=True)
    ]
    return sorted(judged, key=lambda one: -one.score)


def _spread(scores: Sequence[float]) -> list[float]:
    """Stretch scores over 0 to 1, as each model has a range of its own."""
    low, high = min(scores, default=0), max(scores, default=0)
    return [(score - low) / (high - low) if high > low else 1.0 for score in scores]
