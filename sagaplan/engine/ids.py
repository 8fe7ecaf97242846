"""How calls, requests and idempotency keys are named. No other module builds or parses these ids.

Their text is stored and replayed, and keys and request ids are derived from it, so it never changes.
"""

import re
from dataclasses import dataclass
from typing import Any

from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema

from sagaplan.caching import cached_property
from sagaplan.plan import limits
from sagaplan.plan.jsondata import digest

RUN = ""
"""In place of a call's id, for a command about the run as a whole."""

PLAN = "plan"
"""In place of a call's id, for the request to review a whole plan."""

LOCKS = "(locks)"
"""In place of a call's id, for the command that takes and frees the run's locks."""

_CALL = re.compile(
    r"((?:[^\[/.]+(?:\[[0-9]{1,9}\])?\.)*)([^\[/.]+)(?:\[([0-9]{1,9})\])?(?:/([0-9]{1,9})\.([0-9]{1,9}))?"
)
_REQUEST = re.compile("[0-9a-f]{16}")


@dataclass(frozen=True)
class CallPath:
    """A step (`ship`), an item or a round (`ship[3]`), or a tool call of a task (`study[3]/2.1`).

    Inside a block, the id starts with that of the block (`people[3].account`).
    """

    step: str
    """The step's id as it is written in the plan."""
    index: int | None = None
    task_call: tuple[int, int] | None = None
    """The turn of the task, and the call's number within that turn. Both count from 1."""
    block: "CallPath | None" = None

    @classmethod
    def parse(cls, text: str) -> "CallPath":
        """Text that is no call's id, such as a person's typing mistake, is taken as the name of a step."""
        if not (match := _CALL.fullmatch(text)) or match[1].count(".") > limits.NESTING:
            return cls(text)
        blocks, step, index, turn, number = match.groups()
        block = cls.parse(blocks[:-1]) if blocks else None
        task_call = (int(turn), int(number)) if turn else None
        return cls(step, None if index is None else int(index), task_call, block)

    @cached_property
    def step_id(self) -> str:
        """The id of the whole step of which this is an item, a round or a tool call."""
        return f"{self.block.id}.{self.step}" if self.block else self.step

    @cached_property
    def id(self) -> str:
        item = "" if self.index is None else f"[{self.index}]"
        return self.step_id + item + ("/{}.{}".format(*self.task_call) if self.task_call else "")

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The ids that lead to its step in the plan."""
        return (*(self.block.names if self.block else ()), self.step)

    @property
    def name_in_plan(self) -> str:
        """The id without any index, such as `people.account`."""
        return ".".join(self.names)

    def __str__(self) -> str:
        return self.id

    def for_item(self, index: int) -> "CallPath":
        return CallPath(self.step, index, None, self.block)

    def for_task_call(self, turn: int, number: int) -> "CallPath":
        return CallPath(self.step, self.index, (turn, number), self.block)

    @property
    def whole(self) -> "CallPath":
        return CallPath(self.step, block=self.block)

    @property
    def is_step(self) -> bool:
        return self.index is None and self.task_call is None

    @property
    def item(self) -> int | None:
        """The index, if this is an item itself and not a tool call that an item's task made."""
        return None if self.task_call else self.index

    @property
    def task(self) -> "CallPath | None":
        """The task that made this call, if one did."""
        return CallPath(self.step, self.index, None, self.block) if self.task_call else None

    @property
    def ancestry(self) -> list["CallPath"]:
        """This call, and then the blocks around it from the innermost outwards."""
        return [self, *(self.block.ancestry if self.block else ())]

    @property
    def starts_of_parts(self) -> list[str]:
        """How the ids of the calls under this one start: its items, its steps and its task's calls."""
        return [self.id + mark for mark in "[./"]

    @property
    def sort_key(self) -> tuple[int, ...]:
        """Orders the calls of one step: by item, and then by turn."""
        return (*(() if self.index is None else (self.index,)), *(self.task_call or ()))

    def is_named_by(self, name: str) -> bool:
        """Whether a person who gives this name means this call. A step's id stands for its items too."""
        if name == self.id:
            return True
        return (self.index is not None or not self.task_call) and name in (self.step_id, self.name_in_plan)

    def scope_id(self, *, fallback: bool) -> str:
        """The id of the scope in which this block runs its own steps, or those of its fallback."""
        return f"{self.id}:{'fallback' if fallback else 'steps'}"

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(
            cls.parse, core_schema.str_schema(), serialization=core_schema.to_string_ser_schema()
        )


def idempotency_key(salt: str, call: CallPath, variant: int) -> str:
    # The attempt and Temporal's own run id are left out: a retry or a reset must look like the same request.
    return digest([salt, call.id, variant])[:32]


def request_id(salt: str, call: CallPath, args_digest: str | None, number: int) -> str:
    """`number` counts the call's requests, so that an edit and its reversal do not give the same id."""
    return digest([salt, call.id, args_digest, number])[:16]


def review_id(salt: str, plan_handle: str | None, revision: int) -> str:
    return digest([salt, plan_handle, revision])[:16]


def attention_id(call: str, at: float) -> str:
    """Tells one time that a call needed attention from the next."""
    return digest([call, float(at)])[:16]


def is_request_id(text: str) -> bool:
    return _REQUEST.fullmatch(text) is not None
