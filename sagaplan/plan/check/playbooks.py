"""Copies into each step with `playbook` the steps of that playbook, so that the check sees one whole plan."""

import os
from collections.abc import Collection
from pathlib import Path

from sagaplan.caching import cached_property
from sagaplan.errors import SagaplanError
from sagaplan.plan import limits
from sagaplan.plan.jsondata import OverLimit
from sagaplan.plan.library import playbook_files, playbook_name
from sagaplan.plan.loader import ParsedPlan, from_data
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.parts import COPIED_KEYS, explicit_fields, rewrite, source_of, walk, without_copy
from sagaplan.plan.problems import InvalidPlan
from sagaplan.plan.source import Copy, Place

_IGNORED_KEYS = ("on_failure", "max_parallel")
"""What a playbook may say about a whole run, which it is not when it is a step."""


def names_playbooks(plan: Plan) -> bool:
    return any(step.playbook is not None for step in walk(plan.steps))


def copy_playbooks(
    plan: Plan, parsed: ParsedPlan[Plan], folder: str | os.PathLike[str] | None, accepted: Collection[str]
) -> Plan | None:
    """Return the plan with its playbooks copied in, or None if that takes it over a limit.

    The root steps whose ids are in `accepted` keep the copies that they have.
    """
    if not names_playbooks(plan):
        return plan
    kept = {index for index, step in enumerate(plan.steps) if step.id in accepted}
    copier = _Copier(parsed, None if folder is None else Path(folder), kept)
    try:
        whole = plan.model_copy(update={"steps": rewrite(plan.steps, copier.copy_into)})
    except OverLimit as error:
        parsed.diagnostics.problem("LIMIT", error.details["place"], error.message)
        return None
    # A retry reads the stored plan again, so the whole must be within the limits on a plan's size too.
    measured = from_data(Plan, {"steps": whole.steps, "result": whole.result, "inputs": whole.inputs})
    for problem in measured.all_problems() if measured.plan is None else ():
        parsed.diagnostics.problem("LIMIT", (), f"With its playbooks copied in: {problem.message}")
    return None if measured.plan is None else whole


class _Copier:
    def __init__(self, parsed: ParsedPlan[Plan], folder: Path | None, kept: set[int]) -> None:
        self._diagnostics, self._folder, self._kept = parsed.diagnostics, folder, kept
        self._loaded: dict[str, Plan | SagaplanError] = {}
        self._copied: dict[Place, str] = {}
        """The name of the playbook in each step that has a copy."""
        self._steps = 0

    @cached_property
    def _files(self) -> dict[str, Path]:
        files: dict[str, Path] = {}
        for path in playbook_files(self._folder):
            assert self._folder
            files.setdefault(playbook_name(self._folder, path), path)
        return files

    def copy_into(self, step: Step, place: Place) -> Step:
        self._steps += 1
        if self._steps > limits.STEPS:
            message = f"With its playbooks copied in, the plan is over the limit of {limits.STEPS:,} steps."
            raise OverLimit(f"{message} Repeat a step with for_each.", details={"place": place[:2]})
        if step.playbook is None or place[1] in self._kept:
            return step
        for key in (key for key in explicit_fields(step) if key in COPIED_KEYS):
            message = (
                f"{key} comes from the playbook, so a step with playbook cannot have it. Remove one of them."
            )
            self._diagnostics.problem("BAD_STEP", (*place, key), message)
        step = without_copy(step)
        name = str(step.playbook)
        if (playbook := self._usable(name, place)) is None:
            return step
        self._copied[place] = name
        for key, own_key in COPIED_KEYS.items():
            self._diagnostics.source.copies[*place, key] = Copy(
                self._shown(name), source_of(playbook), own_key
            )
        for key in (key for key in explicit_fields(playbook) if key in _IGNORED_KEYS):
            message = f"The playbook's {key} is not used when it is a step. The run's own applies."
            self._diagnostics.warn("IGNORED", (*place, "playbook"), message)
        return step.model_copy(update={key: getattr(playbook, own) for key, own in COPIED_KEYS.items()})

    def _usable(self, name: str, place: Place) -> Plan | None:
        """Return the playbook for the step at this place, or report why there is none."""
        around = [
            self._copied[place[:length]] for length in range(len(place)) if place[:length] in self._copied
        ]
        where = (*place, "playbook")
        if name in around:
            chain = " uses ".join([*around[around.index(name) :], name])
            message = f"A playbook cannot use itself: {chain}. To repeat steps, use for_each or repeat_while."
            self._diagnostics.problem("CYCLE", where, message)
        elif len(around) > limits.BLOCK_DEPTH:
            return None
        elif name not in self._files:
            hint = self._diagnostics.hint(name, self._files, "playbooks")
            if self._folder is None:
                hint = (
                    " There is no folder of playbooks. Make playbooks/, or in Python pass playbooks=FOLDER."
                )
            self._diagnostics.problem(
                "UNKNOWN_PLAYBOOK", where, f"No playbook is named {name[:130]!r}.{hint}"
            )
        elif isinstance(loaded := self._load(name), InvalidPlan):
            for problem in loaded.problems:
                self._diagnostics.problem(problem.code, where, f"In {self._shown(name)}, {problem}")
        elif isinstance(loaded, SagaplanError):
            self._diagnostics.problem("UNKNOWN_PLAYBOOK", where, loaded.message)
        elif not loaded.steps:
            self._diagnostics.problem("BAD_STEP", where, f"The playbook {name!r} has no steps. Give it one.")
        else:
            return loaded
        return None

    def _load(self, name: str) -> Plan | SagaplanError:
        if name not in self._loaded:
            try:
                self._loaded[name] = Plan.load(self._files[name])
            except SagaplanError as error:
                self._loaded[name] = error
        return self._loaded[name]

    def _shown(self, name: str) -> str:
        """Return a playbook's file from its folder on. The rest of a server's path is not the caller's."""
        assert self._folder
        return self._files[name].relative_to(self._folder.parent).as_posix()
