"""Playbooks: plan files that answer a goal without a model call, or that the model is shown as examples."""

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
from sagaplan.plan.library import playbook_files, playbook_name
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import walk
from sagaplan.plan.policy import Schema
from sagaplan.plan.schemas import SchemaValidator
from sagaplan.planner.tool_selection import Ranking

_log = logging.getLogger(__name__)

_SLOT = re.compile(r"\{\{|\}\}|\{\s*(\w[\w-]*)\s*\}")
_END_PUNCTUATION = " .?!,;:…。？！，；："
_MAX_GOAL_LENGTH = 2_000
_MAX_SUGGESTIONS = 3
_MIN_RELATED_SCORE = 0.5
"""A playbook is used as an example only if its score is at least this fraction of the best score."""


@dataclass(frozen=True)
class Playbook:
    name: str
    plan: Plan


class Playbooks:
    """A folder of playbooks. A file is read again whenever it changes."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._cache: dict[tuple[Path, int, int], Playbook | str] = {}

    def _entries(self) -> list[Playbook | str]:
        """Return, for each file, either its playbook or the message that says why it could not be loaded."""
        entries = {}
        for path in playbook_files(self.folder):
            cache_key = (path, (status := path.stat()).st_mtime_ns, status.st_size)
            entries[cache_key] = self._cache.get(cache_key) or self._load(path)
        self._cache = entries
        return list(entries.values())

    def _load(self, path: Path) -> Playbook | str:
        assert self.folder
        try:
            return Playbook(playbook_name(self.folder, path), Plan.load(path))
        except SagaplanError as error:
            _log.warning("%s", message := f"The playbook {path} is left out. {error.message}")
            return message

    def _valid_playbooks(self) -> list[Playbook]:
        return [entry for entry in self._entries() if isinstance(entry, Playbook)]

    def explain_miss(self, goal: str) -> list[str]:
        """Return lines that explain why no playbook matched, or no lines if there are no playbooks."""
        if not (entries := self._entries()):
            return []
        patterns = dict.fromkeys(
            pattern for playbook in self._valid_playbooks() for pattern in playbook.plan.matches
        )
        nearest = sorted(patterns, key=lambda pattern: -_similarity(pattern, goal))[:_MAX_SUGGESTIONS]
        return [
            "No playbook matches this goal." + (" The nearest patterns:" if nearest else ""),
            *(f"  {' '.join(pattern.split())}" for pattern in nearest),
            *(entry for entry in entries if isinstance(entry, str)),
        ]

    def matching(self, goal: str) -> list[tuple[Playbook, dict[str, str]]]:
        """Return the playbooks that match the whole goal, each with the values of its slots.

        The most literal match, which is the one with the least text in slots, comes first.
        """
        found = [
            (playbook, slots)
            for playbook in self._valid_playbooks()
            for pattern in playbook.plan.matches
            if (slots := match(pattern, goal)) is not None
        ]
        return sorted(found, key=lambda pair: sum(map(len, pair[1].values())))

    def answering(self, goal: str) -> Plan | None:
        """Return the plan that a run of this goal would get, if a playbook matches it."""
        matches = self.matching(goal)
        return next((one.plan for one, slots in matches if read_slots(one.plan, slots) is not None), None)

    def described(self, goal: str) -> list[Playbook]:
        """Return the playbooks that have a `description`, with those that are related to the goal first."""
        found = {one.name: one for one in (*self.related(goal), *self._valid_playbooks())}
        return [playbook for playbook in found.values() if playbook.plan.description]

    def related(self, goal: str) -> list[Playbook]:
        """Return the playbooks whose wording is close to the goal, with the closest first."""
        playbooks = self._valid_playbooks()
        ranking = Ranking(
            {str(index): terms(_searchable_text(playbook)) for index, playbook in enumerate(playbooks)}
        )
        scores = ranking.scores(terms(goal[:_MAX_GOAL_LENGTH]))
        return [
            playbooks[int(index)]
            for index in sorted(scores, key=lambda index: -scores[index])
            if scores[index] >= _MIN_RELATED_SCORE
        ]


def _similarity(pattern: str, goal: str) -> float:
    literal = "".join(text for _, text in _split_pattern(_normalize(pattern)))
    return SequenceMatcher(
        None, literal.casefold(), goal[:_MAX_GOAL_LENGTH].casefold(), autojunk=False
    ).ratio()


def _searchable_text(playbook: Playbook) -> str:
    plan = playbook.plan
    steps = (text for step in walk(plan.steps) for text in (step.tool, step.playbook, step.description))
    return " ".join(filter(None, [playbook.name, plan.goal, plan.description, *plan.matches, *steps]))


def read_slots(plan: Plan, slots: Mapping[str, str]) -> dict[str, Any] | None:
    """Convert each slot to the type of its input.

    Return None if a slot is not valid, which means that the goal was about something else.
    """
    filled = {}
    for name, text in slots.items():
        schema = plan.inputs.get(name, {})
        try:
            filled[name] = SchemaValidator(schema).coerce(read_value(_match_enum_case(text, schema), schema))
        except BadInput:
            return None
    return filled


def _match_enum_case(text: str, schema: Schema) -> str:
    """Return the choice in the schema's `enum` that differs from the text only in case, or else the text."""
    choices = (choice for choice in schema.get("enum", ()) if isinstance(choice, str))
    same = [choice for choice in choices if choice.casefold() == text.casefold()]
    return same[0] if same and text not in same else text


def pattern_for(goal: str) -> str:
    """Return the pattern that matches this goal and no other."""
    return _normalize(goal).replace("{", "{{").replace("}", "}}")


def _normalize(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split()).rstrip(_END_PUNCTUATION)


def match(pattern: str, goal: str) -> dict[str, str] | None:
    """Fill the pattern's slots from the goal, ignoring case, spacing and end punctuation."""
    if len(goal) > _MAX_GOAL_LENGTH + len(pattern):
        return None
    (_, opening), *slots = _split_pattern(_normalize(pattern))
    expression = _literal_regex(opening)
    for number, (_, following) in enumerate(slots, 1):
        # The group is atomic, so that each slot ends as early as it can and no goal can cause catastrophic
        # backtracking.
        expression += rf"(?>(.+?){_literal_regex(following)}{'$' if number == len(slots) else ''})"
    if not (found := re.fullmatch(expression, _normalize(goal), re.I)):
        return None
    filled: dict[str, str] = {}
    for (name, _), value in zip(slots, map(str.strip, found.groups()), strict=True):
        if not value or filled.setdefault(name, value).casefold() != value.casefold():
            return None
    return filled


def _split_pattern(pattern: str) -> Iterator[tuple[str, str]]:
    """Yield each slot's name with the text after it. The text before the first slot has an empty name."""
    name, text, position = "", "", 0
    for mark in _SLOT.finditer(pattern):
        text, position = text + pattern[position : mark.start()], mark.end()
        if mark.group(1):
            yield name, text
            name, text = mark.group(1), ""
        else:
            text += mark.group()[0]
    yield name, text + pattern[position:]


def _literal_regex(text: str) -> str:
    """Return a regular expression for the literal text of a pattern.

    A space is required only where it separates two words. It is optional next to Chinese characters and
    punctuation.
    """
    expression = ""
    for index, character in enumerate(text):
        if character != " ":
            expression += re.escape(character) if _is_letter(character) else f" ?{re.escape(character)} ?"
        elif all(map(_is_letter, text[max(0, index - 1) : index] + text[index + 1 : index + 2])):
            expression += " "
    return expression


def _is_letter(character: str) -> bool:
    return character.isalnum() and unicodedata.east_asian_width(character) not in "WF"
