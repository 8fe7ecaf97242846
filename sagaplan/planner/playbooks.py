"""Plan files that answer a goal with no model call, or serve the model as examples."""

import logging
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from sagaplan.errors import BadInput, SagaplanError
from sagaplan.knowledge.terms import terms
from sagaplan.plan.check.inputs import read_value
from sagaplan.plan.model import Plan
from sagaplan.plan.policy import Schema
from sagaplan.plan.schemas import SchemaValidator
from sagaplan.planner.tool_selection import Ranking

_log = logging.getLogger(__name__)

_SUFFIXES = (".yaml", ".yml", ".json")
_SLOT = re.compile(r"\{\{|\}\}|\{\s*(\w[\w-]*)\s*\}")
_END_PUNCTUATION = " .?!,;:…。？！，；："
_LONGEST_GOAL = 2_000
_NEAREST = 3
_RELATED = 0.5
"""Of the best score, the share below which a playbook is no example."""


@dataclass(frozen=True)
class Playbook:
    name: str
    plan: Plan


class Playbooks:
    """A folder, read again whenever its files change."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._read: dict[tuple[Path, int, int], Playbook | str] = {}

    def files(self) -> list[Path]:
        """Every file that is taken for a playbook, sound or not."""
        return [
            path
            for path in (sorted(self._folder.rglob("*")) if self._folder else ())
            if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and path.is_file()
        ]

    def _entries(self) -> list[Playbook | str]:
        read = {}
        for path in self.files():
            stamp = (path, (status := path.stat()).st_mtime_ns, status.st_size)
            read[stamp] = self._read.get(stamp) or self._load(path)
        self._read = read
        return list(read.values())

    def _load(self, path: Path) -> Playbook | str:
        assert self._folder
        try:
            return Playbook(path.relative_to(self._folder).with_suffix("").as_posix(), Plan.load(path))
        except SagaplanError as error:
            _log.warning("%s", fault := f"The playbook {path} is left out. {error.message}")
            return fault

    def _sound(self) -> list[Playbook]:
        return [entry for entry in self._entries() if isinstance(entry, Playbook)]

    def explain_miss(self, goal: str) -> list[str]:
        """Lines for someone whose goal no playbook answered. There are none if there are no playbooks."""
        if not (entries := self._entries()):
            return []
        patterns = dict.fromkeys(pattern for one in self._sound() for pattern in one.plan.matches)
        nearest = sorted(patterns, key=lambda pattern: -_likeness(pattern, goal))[:_NEAREST]
        return [
            "No playbook matches this goal." + (" The nearest patterns:" if nearest else ""),
            *(f"  {' '.join(pattern.split())}" for pattern in nearest),
            *(entry for entry in entries if isinstance(entry, str)),
        ]

    def matching(self, goal: str) -> list[tuple[Playbook, dict[str, str]]]:
        """The playbooks that match the whole goal, with their slots filled, the most literal first."""
        found = [
            (playbook, slots)
            for playbook in self._sound()
            for pattern in playbook.plan.matches
            if (slots := match(pattern, goal)) is not None
        ]
        return sorted(found, key=lambda one: sum(map(len, one[1].values())))

    def related(self, goal: str) -> list[Playbook]:
        playbooks = self._sound()
        ranking = Ranking({str(at): terms(_wording(one)) for at, one in enumerate(playbooks)})
        scores = ranking.scores(terms(goal[:_LONGEST_GOAL]))
        return [
            playbooks[int(at)] for at in sorted(scores, key=lambda at: -scores[at]) if scores[at] >= _RELATED
        ]


def _likeness(pattern: str, goal: str) -> float:
    literal = "".join(text for _, text in _pieces(_tidy(pattern)))
    return SequenceMatcher(None, literal.casefold(), goal[:_LONGEST_GOAL].casefold(), autojunk=False).ratio()


def _wording(playbook: Playbook) -> str:
    plan = playbook.plan
    steps = (text for step in plan.steps for text in (step.tool, step.description))
    return " ".join(filter(None, [playbook.name, plan.goal, *plan.matches, *steps]))


def read_slots(plan: Plan, slots: Mapping[str, str]) -> dict[str, Any] | None:
    """Give each slot its input's type. If one does not fit, the goal was about something else."""
    filled = {}
    for name, text in slots.items():
        schema = plan.inputs.get(name, {})
        try:
            filled[name] = SchemaValidator(schema).fit(read_value(_as_listed(text, schema), schema))
        except BadInput:
            return None
    return filled


def _as_listed(text: str, schema: Schema) -> str:
    choices = (choice for choice in schema.get("enum", ()) if isinstance(choice, str))
    same = [choice for choice in choices if choice.casefold() == text.casefold()]
    return same[0] if same and text not in same else text


def pattern_for(goal: str) -> str:
    """The pattern that matches this goal and no other."""
    return _tidy(goal).replace("{", "{{").replace("}", "}}")


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split()).rstrip(_END_PUNCTUATION)


def match(pattern: str, goal: str) -> dict[str, str] | None:
    """Fill the pattern's slots from the goal, ignoring case, spacing and end punctuation."""
    if len(goal) > _LONGEST_GOAL + len(pattern):
        return None
    (_, opening), *slots = _pieces(_tidy(pattern))
    expression = _literal(opening)
    for place, (_, following) in enumerate(slots, 1):
        # Atomic, so that each slot ends at its first chance and no goal can make the search blow up.
        expression += rf"(?>(.+?){_literal(following)}{'$' if place == len(slots) else ''})"
    if not (found := re.fullmatch(expression, _tidy(goal), re.I)):
        return None
    filled: dict[str, str] = {}
    for (name, _), value in zip(slots, map(str.strip, found.groups()), strict=True):
        if not value or filled.setdefault(name, value).casefold() != value.casefold():
            return None
    return filled


def _pieces(pattern: str) -> Iterator[tuple[str, str]]:
    """Each slot's name with the text after it. The text before the first slot has no name."""
    name, text, at = "", "", 0
    for mark in _SLOT.finditer(pattern):
        text, at = text + pattern[at : mark.start()], mark.end()
        if mark.group(1):
            yield name, text
            name, text = mark.group(1), ""
        else:
            text += mark.group()[0]
    yield name, text + pattern[at:]


def _literal(text: str) -> str:
    """A space must be there only where it parts two words: Chinese and punctuation do without."""
    expression = ""
    for at, character in enumerate(text):
        if character != " ":
            expression += re.escape(character) if _is_letter(character) else f" ?{re.escape(character)} ?"
        elif all(map(_is_letter, text[max(0, at - 1) : at] + text[at + 1 : at + 2])):
            expression += " "
    return expression


def _is_letter(character: str) -> bool:
    return character.isalnum() and unicodedata.east_asian_width(character) not in "WF"
