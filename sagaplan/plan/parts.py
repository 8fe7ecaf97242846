"""The parts of a plan as they are written. The `checked` module has their form after the check."""

from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr

from sagaplan.plan.durations import Seconds, SecondsOrZero
from sagaplan.plan.expr.conditions import parse_condition
from sagaplan.plan.expr.environment import INPUTS, ITEM
from sagaplan.plan.expr.references import Reference, references_in
from sagaplan.plan.policy import Schema
from sagaplan.plan.source import Source

StepKind = Literal["tool", "task", "wait", "ask"]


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
    """Another call, or (with no `tool`) a value."""

    noun = "A fallback"

    tool: str | None = None
    args: dict[str, Any] | None = None
    """If this is left out, the fallback gets the step's own arguments."""
    value: Any = None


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

    after: Names = []
    when: Conditions = []
    assert_: Conditions = Field([], alias="assert")
    for_each: str | list[Any] | None = None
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
        if self.tool is not None:
            return "tool"
        if self.task is not None:
            return "task"
        return "wait" if self.ask is None else "ask"

    def references(self) -> list[Reference]:
        fallback_values = [self.fallback.args, self.fallback.value] if self.fallback else []
        found = list(
            references_in([self.args, self.task, self.ask, self.returns, self.for_each, fallback_values])
        )
        for text in (*self.when, *self.assert_, *self.until):
            found += parse_condition(text).references
        return found

    def needs(self) -> list[str]:
        """The steps that must end before this one starts, in a stable order."""
        roots = (name for reference in self.references() for name in reference.names)
        others = (root for root in roots if root not in (INPUTS, ITEM, self.id))
        return list(dict.fromkeys([*others, *self.after]))


class Document(Part):
    """A whole plan, which remembers the text that it came from."""

    _source: Source = PrivateAttr(default_factory=Source)


D = TypeVar("D", bound=Document)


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
