"""What the references in one part of a plan can reach, and of what type it is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.types import UNKNOWN, Type
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.environment import INPUTS, ITEM
from sagaplan.plan.expr.references import Every, Path, Reference, Segment, Unparsable, parse_text
from sagaplan.plan.source import Place


@dataclass
class TypeScope:
    diagnostics: Diagnostics
    roots: Mapping[str, Type]
    """The result of each step, and the inputs."""
    step: str | None = None
    own: Type | None = None
    """The step's latest result, which only `until` sees."""
    item: Type | None = None
    used: dict[str, Place] = field(default_factory=dict)
    """The steps referred to, each with the first place that does."""
    needed: set[str] = field(default_factory=set)
    """Those of them without whose result the step is skipped."""

    def parts(self, text: str, place: Place) -> tuple[str | Reference, ...] | None:
        try:
            return parse_text(text)
        except Unparsable as error:
            self.diagnostics.problem(error.code, place, error.message)
            return None

    def visit(self, value: Any, place: Place) -> None:
        """Check the references in a value that may be of any type."""
        if isinstance(value, str):
            for part in self.parts(value, place) or ():
                if isinstance(part, Reference):
                    self.type_of(part, place)
        elif isinstance(value, dict | list):
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                self.visit(inner, (*place, key))

    def type_of(self, reference: Reference, place: Place) -> Type:
        found = [self._path(path, place) for path in reference.paths]
        if reference.default:
            found.append(types.of_value(reference.default.value))
        elif len(found) == 1:
            self.needed.add(reference.paths[0].root)
        return types.union(found)

    def _path(self, path: Path, place: Place) -> Type:
        current = self._root(path.root, place)
        lists = 0
        for index, segment in enumerate(path.segments):
            inner = _step_into(current, segment)
            if inner is None:
                self._missing(path, index, current, place)
                return UNKNOWN
            current = inner
            lists += segment is Every.ALL
        for _ in range(lists):
            current = types.list_of(current)
        return current

    def _root(self, root: str, place: Place) -> Type:
        if root == ITEM:
            if self.item:
                return self.item
            message = "${item} has a value only in a step with for_each, and not in for_each itself."
        elif root == self.step and root != INPUTS:
            if self.own:
                return self.own
            self.diagnostics.problem(
                "CYCLE", place, f"Step {root!r} refers to itself, which only until may do."
            )
            return UNKNOWN
        elif root in self.roots:
            self.used.setdefault(root, place)
            return self.roots[root]
        elif root in self.roots[INPUTS].names():
            message = f"No step has the id {root!r}. Did you mean ${{inputs.{root}}}?"
        else:
            message = f"No step has the id {root[:100]!r}.{self.diagnostics.hint(root, self.roots, 'names')}"
        self.diagnostics.problem("UNKNOWN_STEP", place, message)
        return UNKNOWN

    def _missing(self, path: Path, index: int, reached: Type, place: Place) -> None:
        segment, before = path.segments[index], Path(path.root, path.segments[:index])
        if not isinstance(segment, str) or "object" not in reached.kinds:
            message = f"${{{path}}} cannot exist: {before} is {reached.describe()}."
            if "array" in reached.kinds and isinstance(segment, str):
                message += f" Write {before}[0] for its first element, or {before}[*] for each."
            self.diagnostics.problem("UNKNOWN_FIELD", place, message)
        elif str(before) == INPUTS:
            hint = self.diagnostics.hint(segment, reached.names(), "inputs")
            self.diagnostics.problem(
                "UNKNOWN_INPUT", place, f"The plan declares no input {segment[:100]!r}.{hint}"
            )
        else:
            hint = self.diagnostics.hint(segment, reached.names(), "fields")
            self.diagnostics.problem(
                "UNKNOWN_FIELD", place, f"{before} has no field {segment[:100]!r}.{hint}"
            )


def _step_into(current: Type, segment: Segment) -> Type | None:
    if current is UNKNOWN or not current.options:
        return UNKNOWN
    if segment is Every.ALL:
        return current.members()
    return current.field(segment) if isinstance(segment, str) else current.element(segment)


def whole_reference(value: Any) -> Reference | None:
    """The reference, if the value is one and nothing else."""
    try:
        parts = parse_text(value) if isinstance(value, str) else ()
    except Unparsable:
        return None
    return parts[0] if len(parts) == 1 and isinstance(parts[0], Reference) else None


def is_literal(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(is_literal, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, str) or "${" not in value.replace("$${", "")
