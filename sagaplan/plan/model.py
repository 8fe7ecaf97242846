"""A plan and its steps."""

import os
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr

from sagaplan.plan.durations import Seconds, SecondsOrZero
from sagaplan.plan.expr.conditions import parse_condition
from sagaplan.plan.expr.references import INPUTS, ITEM, Reference, references_in
from sagaplan.plan.policy import Schema
from sagaplan.plan.source import Source

OnFailure = Literal["compensate", "replan", "continue", "pause"]
StepKind = Literal["tool", "task", "wait", "ask"]


def _listed(given: Any) -> Any:
    return [] if given is None else given if isinstance(given, list | tuple) else [given]


def _conditions(given: Any) -> Any:
    return [str(one).lower() if isinstance(one, bool) else one for one in _listed(given)]


Names = Annotated[list[str], BeforeValidator(_listed)]
Conditions = Annotated[list[str], BeforeValidator(_conditions)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, serialize_by_alias=True)


class StepRetry(_Part):
    attempts: int = Field(ge=1, le=1000)


class Fallback(_Part):
    """Another call, or (with no `tool`) a value."""

    tool: str | None = None
    args: dict[str, Any] | None = None
    """Left out, they are the step's own."""
    value: Any = None


class Step(_Part):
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
        spare = [self.fallback.args, self.fallback.value] if self.fallback else []
        found = list(references_in([self.args, self.task, self.ask, self.returns, self.for_each, spare]))
        for text in (*self.when, *self.assert_, *self.until):
            found += parse_condition(text).references
        return found

    def needs(self) -> list[str]:
        """The steps that must end before this one starts, in a stable order."""
        roots = (path.root for reference in self.references() for path in reference.paths)
        others = (root for root in roots if root not in (INPUTS, ITEM, self.id))
        return list(dict.fromkeys([*others, *self.after]))


class Plan(_Part):
    version: Literal[1] = 1
    goal: str | None = None
    reasoning: str | None = None
    inputs: dict[str, Schema] = {}
    steps: list[Step]
    result: Any = None
    timeout: Seconds | None = None
    max_parallel: int = Field(32, ge=1)
    on_failure: OnFailure | None = None
    matches: Names = []
    """For a playbook: the goals that it answers."""

    _source: Source = PrivateAttr(default_factory=Source)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Plan":
        """Read a YAML or JSON file, or raise InvalidPlan. What the steps mean is left to the check."""
        # The reader builds on this module.
        from sagaplan.plan.loader import from_file

        return from_file(path).whole(os.fspath(path))

    def document(self) -> dict[str, Any]:
        """The plan as a person would write it: JSON, with defaults left out."""
        document = self.model_dump(mode="json", exclude_defaults=True)
        for step in document["steps"]:
            if step.get("fallback") == {}:
                step["fallback"] = {"value": None}
        return document


def written(part: _Part) -> dict[str, Any]:
    """The keys of a part that are not at their defaults. Unlike a dump, it converts and copies nothing."""
    given = {}
    for name, field in type(part).model_fields.items():
        value = getattr(part, name, None)
        if type(value) is not type(field.default) or value != field.default:
            given[field.alias or name] = value
    return {"value": None} if isinstance(part, Fallback) and not given else given


def source_of(plan: Plan) -> Source:
    return plan._source


def with_source(plan: Plan, source: Source) -> Plan:
    copy = plan.model_copy()
    copy._source = source
    return copy
