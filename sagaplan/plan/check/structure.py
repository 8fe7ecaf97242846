"""Checks how a plan's steps nest: their ids and variables, their locks, and the limits on their number."""

from collections.abc import Iterator
from dataclasses import dataclass

from sagaplan.plan import limits
from sagaplan.plan.check.names import Level, NamedStep, Names
from sagaplan.plan.check.references import is_literal
from sagaplan.plan.expr.environment import INPUTS, ITEM, PREVIOUS
from sagaplan.plan.expr.references import NAME
from sagaplan.plan.loader import ParsedPlan
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.source import Place, format_place


def check_structure(root: Level, parsed: ParsedPlan[Plan], *, review: bool) -> None:
    checker = _StructureChecker(parsed, review)
    checker.check_level(root, {}, [])
    checker.check_counts(root)


@dataclass
class _StructureChecker:
    parsed: ParsedPlan[Plan]
    review: bool

    def _problem(self, code: str, place: Place, message: str) -> None:
        self.parsed.diagnostics.problem(code, place, message)

    def check_level(self, level: Level, taken: dict[str, Place], around: list[Step]) -> None:
        """`taken` has the ids so far. A block shares it with its fallback, as their calls share a prefix."""
        for named in level.steps:
            step, place = named.step, named.place
            self._check_id(named, level.names.parents, taken, is_root=not around)
            self._check_variables(named)
            self._check_lock(step, around, (*place, "lock"))
            if around and step.reflect:
                message = "Only the root plan is revised, so reflect cannot be inside a block."
                self._problem("BAD_STEP", (*place, "reflect"), f"{message} Put it on {around[0].id!r}.")
            if named.levels and len(around) == limits.BLOCK_DEPTH:
                message = f"Blocks nest deeper here than the limit of {limits.BLOCK_DEPTH}. Flatten the plan."
                self._problem("LIMIT", place, message)
            inner_ids: dict[str, Place] = {}
            for inner in named.levels:
                self.check_level(inner, inner_ids, [*around, step])

    def _check_id(self, named: NamedStep, outside: Names, taken: dict[str, Place], *, is_root: bool) -> None:
        name, place = named.step.id, (*named.place, "id")
        if name and (first := taken.setdefault(name, named.place)) != named.place:
            message = f"{format_place(first)} already has the id {name[:100]!r}. Give each step its own."
            self._problem("DUPLICATE_ID", place, message)
        if place in self.parsed.dropped:
            return
        if name in (INPUTS, ITEM) or (self.review and is_root and name == "plan"):
            self._problem("BAD_ID", place, f"The id {name!r} is reserved. Choose another.")
        elif self._is_name(name, "an id", place):
            self._check_hides_nothing(name, outside, place)

    def _check_variables(self, named: NamedStep) -> None:
        step, place = named.step, (*named.place, "as")
        if step.as_ in (INPUTS, PREVIOUS):
            self._problem("BAD_ID", place, f"The name {step.as_!r} is reserved. Choose another.")
        elif step.as_ is not None and step.as_ != ITEM and self._is_name(step.as_, "a name", place):
            self._check_hides_nothing(step.as_, named.outside, place)
        if step.repeat_while and (meaning := named.outside.get(PREVIOUS)) and meaning.step:
            message = "In a loop, previous is the last round's result. Give the step 'previous' another id."
            self._problem("DUPLICATE_ID", (*named.place, "repeat_while"), message)

    def _is_name(self, name: str, noun: str, place: Place) -> bool:
        if NAME.fullmatch(name) and len(name) <= limits.ID_LENGTH:
            return True
        message = f"Use up to {limits.ID_LENGTH} letters, digits, _ and -, with no spaces."
        self._problem("BAD_ID", place, f"{name[:120]!r} cannot be {noun}. {message}")
        return False

    def _check_hides_nothing(self, name: str, visible: Names, place: Place) -> None:
        if meaning := visible.get(name):
            what = "the id of a step" if meaning.step else "a variable"
            message = f"{name!r} is already {what} that can be seen from here. Choose another name."
            self._problem("DUPLICATE_ID", place, message)

    def _check_lock(self, step: Step, around: list[Step], place: Place) -> None:
        if step.lock is None:
            return
        if holder := next((outer for outer in around if outer.lock is not None), None):
            message = f"Locks do not nest, and {holder.id!r} already has one. List all the names in one lock."
            self._problem("BAD_STEP", place, message)
        names = set(filter(is_literal, [step.lock] if isinstance(step.lock, str) else step.lock))
        if "" in names or not step.lock:
            self._problem("BAD_VALUE", place, "A lock needs a name, such as host:web-1. Give it one.")
        elif len(names) > limits.LOCK_NAMES or len("".join(names).encode()) > limits.LOCK_BYTES:
            message = f"A step may lock {limits.LOCK_NAMES} names of {limits.LOCK_BYTES:,} bytes in all."
            self._problem("LIMIT", place, f"{message} Lock fewer at a time.")

    def check_counts(self, root: Level) -> None:
        """Report a plan that would start more calls or inner steps than the limits allow."""
        calls = inner = 0
        for named in root.steps:
            for step, times in _repetitions(named.step, 1):
                calls += times if step.kind not in ("block", "value") else 0
                inner += times if step is not named.step else 0
            if calls > limits.CALLS:
                self._problem("LIMIT", named.place, limits.TOO_MANY_CALLS)
                return
            if inner > limits.INNER_NODES:
                message = (
                    f"With this step, a run would start more than {limits.INNER_NODES:,} steps inside blocks."
                )
                self._problem("LIMIT", named.place, f"{message} Split the work.")
                return


def _repetitions(step: Step, outer: int) -> Iterator[tuple[Step, int]]:
    """Yield a step and those of its block, each with how often it is certain to be started.

    A `for_each` list that comes from a reference is not counted until the plan runs.
    """
    times = outer * (len(step.for_each) if isinstance(step.for_each, list) else step.for_each is None)
    yield step, times
    for inner in step.steps or ():
        yield from _repetitions(inner, times)
