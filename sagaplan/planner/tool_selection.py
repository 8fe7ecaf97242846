"""Chooses, from a large toolbox, the tools that a goal is likely to need."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sagaplan.caching import cached_property
from sagaplan.knowledge.terms import terms
from sagaplan.plan.policy import ToolSpec

_BM25_K1, _BM25_B = 1.2, 0.75
_CLAUSE = re.compile(r"[.;!?]\s|[,\n。；！？，]|\b(?:and|then)\b")
_CLAUSE_WEIGHT, _MAX_CLAUSES = 0.3, 40
_LINK_WEIGHT, _TOP_MATCHES = 0.5, 3
_MAX_GOAL_LENGTH = 8_000


class Ranking:
    """Ranks named texts against a query with BM25."""

    def __init__(self, texts: Mapping[str, Iterable[str]]) -> None:
        counts = {name: Counter(words) for name, words in texts.items()}
        mean = sum(count.total() for count in counts.values()) / max(1, len(counts)) or 1.0
        document_frequency = Counter(word for count in counts.values() for word in count)
        self._weights: dict[str, dict[str, float]] = defaultdict(dict)
        for name, count in counts.items():
            damping = _BM25_K1 * (1 - _BM25_B + _BM25_B * count.total() / mean)
            for word, frequency in count.items():
                idf = math.log(
                    1 + (len(counts) - document_frequency[word] + 0.5) / (document_frequency[word] + 0.5)
                )
                self._weights[word][name] = idf * frequency / (frequency + damping)

    def scores(self, words: Iterable[str]) -> dict[str, float]:
        """Score the texts that share a word with the query. The scores are scaled so that the best is 1."""
        sums: dict[str, float] = defaultdict(float)
        for word in dict.fromkeys(words):
            for name, weight in self._weights.get(word, {}).items():
                sums[name] += weight
        best = max(sums.values(), default=1.0)
        return {name: score / best for name, score in sums.items()}


class Catalogue:
    """Ranks tools by their relevance to a goal.

    A tool scores for matching the whole goal, for matching one of its clauses, and for taking the output or
    supplying the input of one of the best matches.
    """

    def __init__(self, specs: Mapping[str, ToolSpec]) -> None:
        self.specs = specs

    @cached_property
    def _input_terms(self) -> dict[str, list[str]]:
        return {
            name: terms(" ".join(_searchable_text(spec.input_schema))) for name, spec in self.specs.items()
        }

    @cached_property
    def _output_terms(self) -> dict[str, list[str]]:
        return {
            name: terms(" ".join(_searchable_text(spec.output_schema))) for name, spec in self.specs.items()
        }

    @cached_property
    def _by_input(self) -> Ranking:
        return Ranking(self._input_terms)

    @cached_property
    def _by_output(self) -> Ranking:
        return Ranking(self._output_terms)

    @cached_property
    def _by_all(self) -> Ranking:
        return Ranking(
            {
                name: [
                    *terms(f"{spec.name} {spec.description}"),
                    *self._input_terms[name],
                    *self._output_terms[name],
                ]
                for name, spec in self.specs.items()
            }
        )

    def best(self, goal: str, count: int, among: Iterable[str]) -> list[str]:
        """Return the `count` most relevant of the tools in `among`, with the best first."""
        goal, allowed = goal[:_MAX_GOAL_LENGTH], list(among)
        goal_scores = self._by_all.scores(terms(goal))
        clauses = _max_scores(self._by_all.scores(terms(part)) for part in _CLAUSE.split(goal)[:_MAX_CLAUSES])
        top_matches = sorted(
            (name for name in allowed if name in goal_scores), key=lambda name: -goal_scores[name]
        )[:_TOP_MATCHES]
        links = _max_scores(scores for name in top_matches for scores in self._links(name, goal_scores[name]))

        def score(name: str) -> float:
            return goal_scores.get(name, 0) + _CLAUSE_WEIGHT * clauses[name] + _LINK_WEIGHT * links[name]

        return sorted(allowed, key=score, reverse=True)[:count]

    def _links(self, name: str, weight: float) -> Iterator[dict[str, float]]:
        """Yield scores for the tools that could take this tool's output, or supply its input."""
        for scores in (
            self._by_input.scores(self._output_terms[name]),
            self._by_output.scores(self._input_terms[name]),
        ):
            best = max((score for other, score in scores.items() if other != name), default=1.0)
            yield {other: min(1.0, score / best) * weight for other, score in scores.items()}


def _max_scores(score_maps: Iterable[dict[str, float]]) -> dict[str, float]:
    highest: dict[str, float] = defaultdict(float)
    for scores in score_maps:
        for name, score in scores.items():
            highest[name] = max(highest[name], score)
    return highest


def _searchable_text(schema: Any) -> Iterator[str]:
    """Yield a schema's field names and descriptions."""
    if isinstance(schema, list):
        for inner in schema:
            yield from _searchable_text(inner)
    elif isinstance(schema, dict):
        for key, inner in schema.items():
            if key == "description" and isinstance(inner, str):
                yield inner
            elif key == "properties" and isinstance(inner, dict):
                yield from inner
                yield from _searchable_text(list(inner.values()))
            else:
                yield from _searchable_text(inner)
