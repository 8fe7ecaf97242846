"""Collects the problems and warnings of one check."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice

from sagaplan.plan.jsondata import clean_text
from sagaplan.plan.problems import Problem, did_you_mean
from sagaplan.plan.source import Place, Source, format_place

_MAX_PROBLEMS = 1_000
_MAX_NAMES_LISTED = 12
_MAX_COMPARISONS = 20_000
"""The number of name comparisons that one check may make for suggestions.

A suggestion compares a name with every known name, so a huge broken plan stops getting them.
"""


class Diagnostics:
    def __init__(self, source: Source | None = None) -> None:
        self.source = source or Source()
        self.count = 0
        self.suppressed: set[Place] = set()
        """Places where a placeholder replaced an unreadable value. Further problems there are not listed."""
        self._message_prefix = ""
        self._warn_only = False
        self._problems: dict[tuple[Place, str], str] = {}
        self._warnings: dict[tuple[Place, str], str] = {}
        self._comparisons_left = _MAX_COMPARISONS

    def problem(self, code: str, place: Place, message: str) -> None:
        if self._warn_only:
            self.warn("UNUSABLE_FALLBACK", place, self._message_prefix + message)
            return
        self.count += 1
        if len(self._problems) < _MAX_PROBLEMS and place not in self.suppressed:
            self._problems[place, self._message_prefix + message] = code

    @contextmanager
    def about_fallback(self, name: str, *, of: str | None = None) -> Iterator[None]:
        """Prefix the problems reported inside the block with the name of a fallback.

        `of` is the tool that declares the fallback, if the step does not. The problems are then only
        warnings, because the plan's author did not choose that fallback.
        """
        self._message_prefix = f"For the fallback {name[:130]!r}{f' of {of!r}' if of else ''}: "
        self._warn_only = of is not None
        try:
            yield
        finally:
            self._message_prefix, self._warn_only = "", False

    @property
    def has_all_warnings(self) -> bool:
        """Whether there are as many warnings as a check lists."""
        return len(self._warnings) >= _MAX_PROBLEMS

    def warn(self, code: str, place: Place, message: str) -> None:
        if not self.has_all_warnings:
            self._warnings[place, message] = code

    def hint(self, name: str, known: Collection[str], plural: str) -> str:
        """Return a sentence that suggests the closest known name, or else lists the known names."""
        if self._comparisons_left > 0:
            self._comparisons_left -= len(known)
            if suggestion := did_you_mean(name, known):
                return suggestion
        if not known:
            return f" There are no {plural}."
        more = f" and {len(known) - _MAX_NAMES_LISTED:,} more" if len(known) > _MAX_NAMES_LISTED else ""
        return f" The {plural} are: {', '.join(one[:100] for one in islice(known, _MAX_NAMES_LISTED))}{more}."

    def problems(self) -> list[Problem]:
        listed = self._to_problems(self._problems)
        if len(listed) == _MAX_PROBLEMS:
            message = f"Only the first {_MAX_PROBLEMS:,} problems are listed. Fix them and check again."
            listed.append(Problem(code="LIMIT", path="", message=message))
        return listed

    def warnings(self) -> list[Problem]:
        return self._to_problems(self._warnings)

    def _to_problems(self, found: dict[tuple[Place, str], str]) -> list[Problem]:
        return [
            Problem(
                code=found[place, message],
                path=clean_text(format_place(place)),
                message=clean_text(self._file_and_line(place) + message),
                line=self.source.line(place),
            )
            for place, message in sorted(found, key=lambda entry: self._sort_key(entry[0]))
        ]

    def _file_and_line(self, place: Place) -> str:
        """For a place inside a playbook, say where it is written. The problem's own line is the plan's."""
        if (origin := self.source.origin(place)) is None:
            return ""
        copy, inner = origin
        return f"In {copy.file}, line {copy.source.line(inner)}: "

    def _sort_key(self, place: Place) -> tuple[int, int]:
        step = place[1] if place[:1] == ("steps",) and len(place) > 1 else -1
        return self.source.line(place) or 0, step if isinstance(step, int) else -1
