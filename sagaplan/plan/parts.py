"""The parts of a plan as they are written. The `checked` module has their form after the check."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr

from sagaplan.plan import limits
from sagaplan.plan.durations import Seconds, SecondsOrZero
from sagaplan.plan.expr.conditions import parse_condition
from sagaplan.plan.expr.environment import INPUTS, ITEM, PREVIOUS
from sagaplan.plan.expr.references import Reference, references_in
from sagaplan.plan.policy import Schema
from sagaplan.plan.source import Place, Source

StepKind = Literal["tool", "task", "wait", "ask", "value", "receive", "block"]

KIND_KEYS: dict[str, StepKind] = {
    "tool": "tool",
    "task": "task",
    "wait": "wait",
    "ask": "ask",
    "value": "value",
    "receive": "receive",
    "steps": "block",
    "playbook": "block",
}
"""The key that makes a step one of each kind."""

COMPANIONS = {
    **dict.fromkeys(["as", "max_parallel", "on_item_failure", "max_failures"], "for_each"),
    "max_rounds": "repeat_while",
}
"""The keys of a step that mean nothing without another."""

NEVER_WRITTEN = ("input_schemas", "playbook_timeout")
"""The keys of a step that only the check may give it."""

COPIED_KEYS = {"steps": "steps", "result": "result", "input_schemas": "inputs", "playbook_timeout": "timeout"}
"""The keys that the check gives a step with `playbook`, each with the playbook's key that it copies."""


def added(default: Any, **options: Any) -> Any:
    """Declare a field that release 0.1.0 lacked. At its default it is left out of the JSON."""
    return Field(default=default, exclude_if=lambda value: value == default, **options)


def _as_list(given: Any) -> Any:
    return [] if given is None else given if isinstance(given, list | tuple) else [given]


def _as_conditions(given: Any) -> Any:
    return [
        str(condition).lower() if isinstance(condition, bool) else condition for condition in _as_list(given)
    ]


Names = Annotated[list[str], BeforeValidator(_as_list)]
Conditions = Annotated[list[str], BeforeValidator(_as_conditions)]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, serialize_by_alias=True)
    noun: ClassVar[str]
    """What error messages call this part."""


class StepRetry(Part):
    noun = "A step's retry"

    attempts: int = Field(ge=1, le=1000)


class Fallback(Part):
    """Another call, a block, or (with neither `tool` nor `steps`) a value."""

    noun = "A fallback"

    tool: str | None = None
    args: dict[str, Any] | None = None
    """If this is left out, the fallback gets the step's own arguments."""
    value: Any = None
    steps: "list[Step] | None" = added(None)
    result: Any = added(None)

    @property
    def is_value(self) -> bool:
        return self.tool is None and self.steps is None


class Step(Part):
    noun = "A step"

    id: str
    description: str | None = None

    tool: str | None = None
    args: dict[str, Any] = {}
    until: Conditions = []
    every: Seconds = 5.0
    within: Seconds = 300.0

    task: str | None = None
    tools: Names = []
    returns: Schema | None = None

    wait: SecondsOrZero | None = None

    ask: str | None = None
    roles: Names = []
    by: Names = added([])

    value: Any = added(None)

    receive: str | None = added(None)

    steps: "list[Step] | None" = added(None)
    result: Any = added(None)
    keep: bool = added(False)
    playbook: str | None = added(None)
    inputs: dict[str, Any] = added({})
    input_schemas: dict[str, Schema] = added({})
    """The inputs that the playbook declares. They are copied in with its `steps` and its `result`."""
    playbook_timeout: Seconds | None = added(None)
    """The playbook's own `timeout`, which is copied in too."""

    after: Names = []
    when: Conditions = []
    assert_: Conditions = Field([], alias="assert")
    for_each: str | list[Any] | None = None
    as_: str | None = added(None, alias="as")
    max_parallel: int | None = added(None, ge=1)
    on_item_failure: Literal["fail", "skip"] = added("fail")
    max_failures: int | None = added(None, ge=0)
    repeat_while: Conditions = added([])
    max_rounds: int = added(100, ge=1, le=limits.CALLS)
    lock: str | list[str] | None = added(None)
    timeout: Seconds | None = None
    retry: Annotated[
        StepRetry | None,
        BeforeValidator(lambda given: {"attempts": given} if type(given) in (int, str) else given),
    ] = None
    approval: bool | None = None
    fallback: Fallback | None = None
    reflect: bool = False

    @property
    def kind(self) -> StepKind:
        # Only a step that the check refuses has none of the keys. It has always read as a wait.
        return next((kind for key, kind in KIND_KEYS.items() if getattr(self, key) is not None), "wait")

    @property
    def variables(self) -> dict[str, str]:
        """The names that each item or round defines, and for each the variable that it stands for."""
        if self.repeat_while:
            return {PREVIOUS: PREVIOUS}
        return {} if self.for_each is None else dict.fromkeys([ITEM, self.as_ or ITEM], ITEM)

    @property
    def conditions(self) -> list[str]:
        return [*self.when, *self.assert_, *self.until, *self.repeat_while]

    @property
    def tightest_timeout(self) -> float | None:
        return min(filter(None, [self.timeout, self.playbook_timeout]), default=None)

    @property
    def templates(self) -> list[Any]:
        """Its own values that may hold references, other than its conditions."""
        fallback_values = [self.fallback.args, self.fallback.value] if self.fallback else []
        filled = [self.args, self.task, self.ask, self.returns, self.for_each, fallback_values]
        return [*filled, self.value, self.inputs, self.lock, self.roles, self.by]

    def references(self) -> list[Reference]:
        """The references in the step's own keys. Those of its inner steps and its `result` are left out."""
        found = list(references_in(self.templates))
        for text in self.conditions:
            found += parse_condition(text).references
        return found

    def needs(self, read: "ReferenceReader | None" = None) -> list[str]:
        """The names from outside that the step or its inner steps use, in a stable order.

        For a step of the root plan, these are the steps that must end before it starts.
        """
        read = read or references_of_part
        own = names_in(read(self))
        inner = [] if self.playbook else _names_from_outside(self.steps, self.result, read)
        if self.fallback:
            inner += _names_from_outside(self.fallback.steps, self.fallback.result, read)
        # The list of a `for_each` is worked out before there is an item.
        hidden = {*self.variables} - {*names_in(read(self.for_each))} | {INPUTS, ITEM, self.id}
        return list(dict.fromkeys([*(name for name in (*own, *inner) if name not in hidden), *self.after]))

    def inner_steps(self) -> "list[Step]":
        """The steps of its block, and then those of its fallback."""
        return [*(self.steps or ()), *((self.fallback and self.fallback.steps) or ())]


Fallback.model_rebuild()

ReferenceReader = Callable[[Any], list[Reference]]


def references_of_part(part: Any) -> list[Reference]:
    """The references of a step, or of a value in a plan."""
    return part.references() if isinstance(part, Step) else list(references_in(part))


def names_in(references: Iterable[Reference]) -> list[str]:
    return list(dict.fromkeys(name for reference in references for name in reference.names))


def _names_from_outside(steps: list[Step] | None, result: Any, read: ReferenceReader) -> list[str]:
    ids = {step.id for step in steps or ()}
    used = [*(name for step in steps or () for name in step.needs(read)), *names_in(read(result))]
    return [name for name in used if name not in ids]


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    """Yield each of these steps, followed by the steps inside it."""
    for step in steps:
        yield step
        yield from walk(step.inner_steps())


def walk_places(steps: Iterable[Step], place: Place = ()) -> Iterator[tuple[Place, Step]]:
    """Like `walk`, with the place of each step. `place` is that of the part that has these steps."""
    for index, step in enumerate(steps):
        yield (where := (*place, "steps", index)), step
        yield from walk_places(step.steps or (), where)
        yield from walk_places((step.fallback and step.fallback.steps) or (), (*where, "fallback"))


def rewrite(steps: Iterable[Step], change: Callable[[Step, Place], Step], place: Place = ()) -> list[Step]:
    """Return these steps with `change` applied to each, and then to the steps inside what it returns."""
    changed = []
    for index, given in enumerate(steps):
        step = change(given, where := (*place, "steps", index))
        if step.steps:
            step = step.model_copy(update={"steps": rewrite(step.steps, change, where)})
        if step.fallback and step.fallback.steps:
            inner = rewrite(step.fallback.steps, change, (*where, "fallback"))
            step = step.model_copy(update={"fallback": step.fallback.model_copy(update={"steps": inner})})
        changed.append(step)
    return changed


def without_copy(step: Step) -> Step:
    """Return a step as it was written, without what the check copied in from its playbook."""
    if step.playbook is None:
        return step
    return step.model_copy(update={key: Step.model_fields[key].default for key in COPIED_KEYS})


class Document(Part):
    """A whole plan, which remembers the text that it came from."""

    _source: Source = PrivateAttr(default_factory=Source)


D = TypeVar("D", bound=Document)


def as_written(plan: D) -> D:
    """Return a plan without what the check copied in from playbooks."""
    return plan.model_copy(update={"steps": rewrite(vars(plan)["steps"], lambda step, _: without_copy(step))})


def explicit_fields(part: Part) -> dict[str, Any]:
    """Return the keys of a part that differ from their defaults.

    Unlike `model_dump`, this does not convert or copy the values.
    """
    given = {}
    for name, field in type(part).model_fields.items():
        value = getattr(part, name, None)
        if type(value) is not type(field.default) or value != field.default:
            given[field.alias or name] = value
    return {"value": None} if isinstance(part, Fallback) and not given else given


def source_of(plan: Document) -> Source:
    return plan._source


def with_source(plan: D, source: Source) -> D:
    copy = plan.model_copy()
    copy._source = source
    return copy
