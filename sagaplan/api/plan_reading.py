"""Reading a run's plan for the person who decides: where arguments came from, and what is known so far."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import Connection

from sagaplan.engine.ids import CallPath
from sagaplan.errors import SagaplanError
from sagaplan.plan.checked import CheckedPlan, CheckedStep, TaskStep, ToolStep
from sagaplan.plan.expr.environment import INPUTS, ITEM, PREVIOUS, Environment
from sagaplan.plan.expr.references import Reference, follow, parse_text, references_in
from sagaplan.plan.expr.values import as_text
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import names_in
from sagaplan.plan.sealed import MASK
from sagaplan.store import blobs, calls
from sagaplan.store.runs import Revision

_WITH_REFERENCES = ("args", "value", "ask", "task", "for_each", "inputs", "lock", "when", "wait")


class Origin(BaseModel, frozen=True):
    kind: Literal["input", "step", "task", "item", "model", "plan"]
    """`task` is a step whose result a model wrote. `model` and `plan` are whoever wrote the plan."""
    name: str | None = None


class CallInPlan:
    """One call's place in the plan of its run."""

    def __init__(self, connection: Connection, run: str, revision: Revision, call: str) -> None:
        self._connection, self._run, self._revision = connection, run, revision
        self._plan = CheckedPlan(Plan.model_validate(blobs.opened(connection, revision.plan)))
        self._path = CallPath.parse(call)
        self._author = Origin(kind="model" if revision.source == "model" else "plan")

    @property
    def step(self) -> CheckedStep | None:
        """None if a revision has dropped it."""
        return self._plan.step_at(self._path.names) if self._path.names in self._plan else None

    def origins(self, names: Collection[str]) -> dict[str, list[Origin]]:
        """Where the plan gets each of these arguments. One that it does not give is left out."""
        if self._path.task:
            return {name: [Origin(kind="model")] for name in names}
        step, record = self.step, calls.rows(self._connection, self._run, [self._path.id]).get(self._path.id)
        written = step.args if isinstance(step, ToolStep) else {}
        if step and step.fallback and step.fallback.args is not None and record and record.variant == 1:
            written = step.fallback.args
        return {
            name: list(dict.fromkeys(self._origins(written[name], self._path)))
            for name in names
            if name in written
        }

    def _origins(self, written: Any, at: CallPath, shadowed: bool = True) -> Iterator[Origin]:
        """With `shadowed`, the variables of the step at `at` are in view."""
        if _has_literal(written):
            yield self._author
        for path in (path for reference in references_in(written) for path in reference.paths):
            kind, owner = self._lookup(path.root, at, shadowed)
            step = self._plan.step_at(owner.names)
            if kind == "step":
                yield Origin(kind="task" if isinstance(step, TaskStep) else "step", name=owner.id)
            elif kind == "variable" and step.variables[path.root] == PREVIOUS:
                yield Origin(kind="step", name=owner.for_item(max((owner.index or 0) - 1, 0)).id)
            elif kind == "variable":
                yield Origin(kind="item", name=owner.id)
                yield from self._origins(step.for_each, owner, shadowed=False)
            elif kind == "playbook":
                given = step.written.inputs
                yield from self._origins(given.get(str(path.segments[0])) if path.segments else given, owner)
            else:
                yield Origin(kind="input", name=str(path.segments[0]) if path.segments else None)

    def _lookup(
        self, name: str, at: CallPath, shadowed: bool = True
    ) -> tuple[Literal["variable", "step", "playbook", "input"], CallPath]:
        """What a name means at a call, and the call that has it. `engine/bindings.py` has the order."""
        for path in at.ancestry:
            body = self._plan.body_around(path.names)
            if name in self._plan.step_at(path.names).variables and (shadowed or path is not at):
                return "variable", path
            if name in body.steps:
                return "step", CallPath(name, block=path.block)
            if body.closed and path.block:
                return "playbook", path.block
        return "input", at

    def known_to_block(self, block: dict[str, Any]) -> Environment:
        """The values that a block's steps can read from outside it, as people may see them."""
        connection = self._connection

        def shown(call: CallPath, part: str) -> Any:
            record = calls.rows(connection, self._run, [call.id]).get(call.id)
            return blobs.shown(connection, getattr(record, part, None))

        if "playbook" in block:
            return Environment((shown(self._path, "args") or {}).get(INPUTS, {}))
        inputs, values = blobs.shown(connection, self._revision.inputs), {}
        step = self.step
        inner = (one for body in (step.bodies if step else ()) for _, one, _ in body.walk())
        references = [
            *(one for each in inner for one in each.references),
            *references_in(block.get("result")),
        ]
        for name in names_in(references):
            kind, owner = self._lookup(name, self._path)
            if kind == "playbook":
                inputs = (shown(owner, "args") or {}).get(INPUTS, {})
            elif kind == "step" and (result := shown(owner, "result")) is not None:
                values[name] = result
            elif kind == "variable":
                given, key = shown(owner, "args") or {}, self._plan.step_at(owner.names).variables[name]
                values |= {name: given[key]} if key in given else {}
        return Environment(inputs, values)


def _has_literal(written: Any) -> bool:
    if isinstance(written, dict | list) and written:
        return any(map(_has_literal, written.values() if isinstance(written, dict) else written))
    if isinstance(written, str) and (parts := parse_text(written)):
        return any(isinstance(part, str) or not part.paths or part.default for part in parts)
    return True


def filled(
    body: dict[str, Any], known: Environment, hidden: Collection[str] = (), done: Collection[str] = ()
) -> dict[str, Any]:
    """A plan or a block, with values in place of its references, as far as they are known.

    Its own steps hide the same names in `known`, except for those that are `done`.
    """
    hidden = {*hidden, *(step["id"] for step in body["steps"] if step["id"] not in done)}
    result = {"result": _fill(body["result"], known, hidden)} if "result" in body else {}
    return body | result | {"steps": [_filled_step(step, known, hidden) for step in body["steps"]]}


def _filled_step(step: dict[str, Any], known: Environment, hidden: Collection[str]) -> dict[str, Any]:
    own = [ITEM, step.get("as", ITEM)] if "for_each" in step else [PREVIOUS] if "repeat_while" in step else []
    inside = {*hidden, *own}
    keys = [key for key in _WITH_REFERENCES if key in step]
    step = step | {key: _fill(step[key], known, hidden if key == "for_each" else inside) for key in keys}
    if "fallback" in step:
        step = step | {"fallback": _filled_step(step["fallback"], known, inside)}
    # A playbook's steps read its own inputs.
    return filled(step, known, inside) if "steps" in step and "playbook" not in step else step


def _fill(written: Any, known: Environment, hidden: Collection[str]) -> Any:
    if isinstance(written, dict):
        return {key: _fill(inner, known, hidden) for key, inner in written.items()}
    if isinstance(written, list):
        return [_fill(inner, known, hidden) for inner in written]
    if not isinstance(written, str):
        return written
    parts = [
        part if isinstance(part, str) else _value_of(part, known, hidden) for part in parse_text(written)
    ]
    return parts[0] if len(parts) == 1 else "".join(map(as_text, parts))


def _value_of(reference: Reference, known: Environment, hidden: Collection[str]) -> Any:
    """Its value if that is certain already, and otherwise words that say so."""
    names = reference.names if reference.expression else reference.names[:1]
    varies = reference.reads_clock or reference.callbacks or reference.failures_read
    if not varies and all(name in known and name not in hidden for name in names):
        with suppress(SagaplanError):
            # What is computed from a masked secret is not what the run will compute.
            read = [known[name] for name in names] if reference.expression else []
            if MASK not in as_text(read):
                return follow(reference, known)
    return f"<{reference.text.strip()}, known when it runs>"
