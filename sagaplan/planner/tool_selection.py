"""Choosing, from a large toolbox, the tools that a goal is likely to need."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from sagaplan.knowledge.terms import terms
from sagaplan.plan.policy import ToolSpec

_SATURATION, _LENGTH = 1.2, 0.75
_CLAUSE = re.compile(r"[.;!?]\s|[,\n。；！？，]|\b(?:and|then)\b")
_CLAUSE_WEIGHT, _CLAUSES = 0.3, 40
_LINK_WEIGHT, _LEADERS = 0.5, 3
_CHARACTERS = 8_000


class Ranking:
    """BM25 over named texts."""

    def __init__(self, texts: Mapping[str, Iterable[str]]) -> None:
        counts = {name: Counter(words) for name, words in texts.items()}
        mean = sum(count.total() for count in counts.values()) / max(1, len(counts)) or 1.0
        holders = Counter(word for count in counts.values() for word in count)
        self._weights: dict[str, dict[str, float]] = defaultdict(dict)
        for name, count in counts.items():
            damping = _SATURATION * (1 - _LENGTH + _LENGTH * count.total() / mean)
            for word, times in count.items():
                rarity = math.log(1 + (len(counts) - holders[word] + 0.5) / (holders[word] + 0.5))
                self._weights[word][name] = rarity * times / (times + damping)

    def scores(self, words: Iterable[str]) -> dict[str, float]:
        """Score the texts that share a word with the query, the best as 1."""
        sums: dict[str, float] = defaultdict(float)
        for word in dict.fromkeys(words):
            for name, weight in self._weights.get(word, {}).items():
                sums[name] += weight
        best = max(sums.values(), default=1.0)
        return {name: score / best for name, score in sums.items()}


class Catalogue:
    """Ranks tools by the whole goal, by each of its clauses, and by what the best tools feed or feed on."""

    def __init__(self, specs: Mapping[str, ToolSpec]) -> None:
        self.specs = specs

    @cached_property
    def _takes(self) -> dict[str, list[str]]:
        return {name: terms(" ".join(_wording(spec.input_schema))) for name, spec in self.specs.items()}

    @cached_property
    def _gives(self) -> dict[str, list[str]]:
        return {name: terms(" ".join(_wording(spec.output_schema))) for name, spec in self.specs.items()}

    @cached_property
    def _by_input(self) -> Ranking:
        return Ranking(self._takes)

    @cached_property
    def _by_output(self) -> Ranking:
        return Ranking(self._gives)

    @cached_property
    def _by_all(self) -> Ranking:
        return Ranking(
            {
                name: [*terms(f"{spec.name} {spec.description}"), *self._takes[name], *self._gives[name]]
                for name, spec in self.specs.items()
            }
        )

    def best(self, goal: str, count: int, among: Iterable[str]) -> list[str]:
        """The likeliest `count` tools, best first."""
        goal, allowed = goal[:_CHARACTERS], list(among)
        whole = self._by_all.scores(terms(goal))
        clauses = _highest(self._by_all.scores(terms(part)) for part in _CLAUSE.split(goal)[:_CLAUSES])
        leaders = sorted((name for name in allowed if name in whole), key=lambda name: -whole[name])[
            :_LEADERS
        ]
        links = _highest(scores for name in leaders for scores in self._links(name, whole[name]))

        def score(name: str) -> float:
            return whole.get(name, 0) + _CLAUSE_WEIGHT * clauses[name] + _LINK_WEIGHT * links[name]

        return sorted(allowed, key=score, reverse=True)[:count]

    def _links(self, name: str, weight: float) -> Iterator[dict[str, float]]:
        for scores in (self._by_input.scores(self._gives[name]), self._by_output.scores(self._takes[name])):
            best = max((score for other, score in scores.items() if other != name), default=1.0)
            yield {other: min(1.0, score / best) * weight for other, score in scores.items()}


def _highest(rounds: Iterable[dict[str, float]]) -> dict[str, float]:
    highest: dict[str, float] = defaultdict(float)
    for scores in rounds:
        for name, score in scores.items():
            highest[name] = max(highest[name], score)
    return highest


def _wording(schema: Any) -> Iterator[str]:
    """A schema's field names and descriptions."""
    if isinstance(schema, list):
        for inner in schema:
            yield from _wording(inner)
    elif isinstance(schema, dict):
        for key, inner in schema.items():
            if key == "description" and isinstance(inner, str):
                yield inner
            elif key == "properties" and isinstance(inner, dict):
                yield from inner
                yield from _wording(list(inner.values()))
            else:
                yield from _wording(inner)
