"""A row of the write ledger, a request for an attempt, and the answers to one."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, Field

from sagaplan.engine.values import Failure, Value

Phase = Literal["write", "undo"]


class Entry(BaseModel, validate_by_name=True, serialize_by_alias=True):
    key: str
    phase: Phase
    run: str
    call: str
    tool: str | None = None
    variant: int = 0
    revision: int = 0
    args: Value | None = None
    args_digest: str | None = None
    given_digest: str | None = None
    """Of the arguments before defaults were added, one of which may be made anew for each call."""
    prepared: Value | None = None
    holder: str | None = None
    beat: int = 0
    attempts: int = 0
    attempts_before_order: int = 0
    orders: int = 0
    done: bool = False
    outcome_unknown: bool = Field(default=False, alias="doubt")
    """Some attempt may have had an effect, and none has succeeded."""
    final: bool = False
    """The latest error is not worth another attempt."""
    withdrawn_by: str | None = None
    result: Value | None = None
    error: Failure | None = None
    at: float = Field(default_factory=time.time)
    by_hand: bool | None = None
    scope: str | None = None
    """For a compensation, the block's scope that was rolling back. None if it was the run."""

    @property
    def noun(self) -> str:
        return "compensation" if self.phase == "undo" else "write"

    @property
    def made_by_hand(self) -> bool:
        """A person made the write, and no attempt of ours had an effect. Release 0.1.0 did not note that."""
        return bool(self.by_hand) or (self.done and not self.attempts)


@dataclass(frozen=True)
class ClaimRequest:
    """One activity's request for an attempt."""

    wanted: Entry
    holder: str
    execution: str
    """Temporal's run id. A withdrawal binds only the execution that made it, and not a reset of it."""
    attempts: int
    repeatable: bool
    order: int
    withdrawn: bool = False
    scopes: Sequence[str] = ()
    """Those of the blocks around a write."""
    may_begin: bool = True
    """If not, the answer is `again` where an attempt would have been granted."""


@dataclass(frozen=True)
class Granted:
    number: int
    write: Entry
    """Its arguments are the ones to use: after an unknown outcome, an attempt must be an exact repeat."""
    at: float = field(default_factory=time.time, compare=False)
    """By the holder's clock. Nobody else can have seen the claim, or this beat of it, any earlier."""


@dataclass(frozen=True)
class Running:
    holder: str
    beat: int
