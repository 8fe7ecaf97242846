"""Gathers the problems and warnings of one check."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice

from sagaplan.plan.jsondata import clean_text
from sagaplan.plan.problems import Problem, did_you_mean
from sagaplan.plan.source import Place, Source, format_place

_MOST = 1_000
_LISTED = 12
_COMPARISONS = 20_000
"""Finding a near miss compares a name with every known one, so a huge broken plan runs out of hints."""


class Diagnostics:
    def __init__(self, source: Source | None = None) -> None:
        self.source = source or Source()
        self.count = 0
        self.settled: set[Place] = set()
        """Places that hold a stand-in for what could not be read, of which there is no more to say."""
        self._context = ""
        self._only_warns = False
        self._problems: dict[tuple[Place, str], str] = {}
        self._warnings: dict[tuple[Place, str], str] = {}
        self._comparisons = _COMPARISONS

    def problem(self, code: str, place: Place, message: str) -> None:
        if self._only_warns:
            self.warn("UNUSABLE_FALLBACK", place, self._context + message)
            return
        self.count += 1
        if len(self._problems) < _MOST and place not in self.settled:
            self._problems[place, self._context + message] = code

    @contextmanager
    def about_fallback(self, name: str, *, of: str | None = None) -> Iterator[None]:
        """Name a fallback in what is found. A tool's own only warns, as the plan did not choose it."""
        self._context = f"For the fallback {name[:130]!r}{f' of {of!r}' if of else ''}: "
        self._only_warns = of is not None
        try:
            yield
        finally:
            self._context, self._only_warns = "", False

    def warn(self, code: str, place: Place, message: str) -> None:
        if len(self._warnings) < _MOST:
            self._warnings[place, message] = code

    def hint(self, name: str, known: Collection[str], plural: str) -> str:
        """The near miss, or else the names that would do."""
        if self._comparisons > 0:
            self._comparisons -= len(known)
            if close := did_you_mean(name, known):
                return close
        if not known:
            return f" There are no {plural}."
        more = f" and {len(known) - _LISTED:,} more" if len(known) > _LISTED else ""
        return f" The {plural} are: {', '.join(one[:100] for one in islice(known, _LISTED))}{more}."

    def problems(self) -> list[Problem]:
        listed = self._listed(self._problems)
        if len(listed) == _MOST:
            message = f"Only the first {_MOST:,} problems are listed. Mend them and check again."
            listed.append(Problem(code="LIMIT", path="", message=message))
        return listed

    def warnings(self) -> list[Problem]:
        return self._listed(self._warnings)

    def _listed(self, found: dict[tuple[Place, str], str]) -> list[Problem]:
        return [
            Problem(
                code=found[place, message],
                path=clean_text(format_place(place)),
                message=clean_text(message),
                line=self.source.line(place),
            )
            for place, message in sorted(found, key=lambda one: self._order(one[0]))
        ]

    def _order(self, place: Place) -> tuple[int, int]:
        step = place[1] if place[:1] == ("steps",) and len(place) > 1 else -1
        return self.source.line(place) or 0, step if isinstance(step, int) else -1
