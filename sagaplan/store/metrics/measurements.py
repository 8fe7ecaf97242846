"""What a run's event log says of time taken and of failures. Metrics and statistics both read it here."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal, assert_never

from sqlalchemy import Connection, Row, select

from sagaplan.engine.events import (
    AttentionNeeded,
    AttentionWithdrawn,
    BlockRollbackStarted,
    CallbackAwaited,
    CompensationFailed,
    CompensationStarted,
    DecisionReceived,
    ItemLeftOut,
    LockAcquired,
    LockAwaited,
    PlanAccepted,
    PlanConfirmed,
    RequestClosed,
    RequestOpened,
    ResolutionReceived,
    RollbackStarted,
    RunEnded,
    RunEvent,
    RunStarted,
    RunStatusChanged,
    StepCompensated,
    StepDegraded,
    StepDone,
    StepFailed,
    StepPolled,
    StepSkipped,
    StepStarted,
    StepUnknown,
    parse,
)
from sagaplan.engine.machine import step_status_after
from sagaplan.store.tables import events

AnyRow = Row[*tuple[Any, ...]]

_IDLE = ("waiting", "needs_attention")


@dataclass(frozen=True)
class Measure:
    kind: Literal["start", "call", "compensation", "request", "run"]
    event: int
    at: float
    subject: str = ""
    """The tool, the kind of request, or where the run's first plan came from."""
    outcome: str = ""
    seconds: float | None = None
    """None where it would not be the tool's own time. A run's leaves out the time that it only waits."""
    retries: int = 0


def of_runs(connection: Connection, runs: Collection[str]) -> Iterator[tuple[str, Measure]]:
    columns = (events.c.run, events.c.number, events.c.type, events.c.step, events.c.at, events.c.data)
    query = select(*columns).where(events.c.run.in_(runs)).order_by(events.c.run, events.c.number)
    for run, log in groupby(connection.execute(query).all(), lambda row: row.run):
        reader = _Reader()
        for row in log:
            if measure := reader.read(parse(row.type, row.step, row.data), row.number, row.at):
                yield run, measure


@dataclass
class _Call:
    tool: str
    began: float | None
    attempts: int = 0
    """Those that have been accounted for."""
    retries: int = 0


class _Reader:
    def __init__(self) -> None:
        self._calls: dict[tuple[str, str], _Call] = {}
        self._running: dict[str, _Call] = {}
        self._undoing: set[str] = set()
        self._undone: set[str] = set()
        self._asked: dict[str, float] = {}
        self._source = ""
        self._started = False
        self._worked = 0.0
        self._retries = 0
        self._working_since: float | None = None

    def read(self, event: RunEvent, number: int, at: float) -> Measure | None:
        """Take the run's next event, and return the measurement that it completes, if any."""
        match event:
            case PlanAccepted():
                self._source = self._source or event.source
                return None
            case RunStarted() | RunStatusChanged() | RunEnded():
                return self._of_run(event, number, at)
            case RequestOpened() | RequestClosed():
                return self._of_request(event, number, at)
            case CompensationStarted() | StepCompensated() | CompensationFailed():
                return self._of_compensation(event, number, at)
            case StepStarted():
                if event.tool:
                    self._running[event.step] = self._calls.setdefault(
                        (event.step, event.tool), _Call(event.tool, at)
                    )
                return None
            case StepPolled() | StepDegraded() | StepDone() | StepFailed() | StepUnknown():
                return self._of_call(event, number, at)
            case (
                StepSkipped()
                | BlockRollbackStarted()
                | ItemLeftOut()
                | CallbackAwaited()
                | LockAwaited()
                | LockAcquired()
                | AttentionNeeded()
                | AttentionWithdrawn()
                | PlanConfirmed()
                | RollbackStarted()
                | DecisionReceived()
                | ResolutionReceived()
            ):
                return None
            case _:
                assert_never(event)

    def _of_run(
        self, event: RunStarted | RunStatusChanged | RunEnded, number: int, at: float
    ) -> Measure | None:
        if self._working_since is not None:
            self._worked += max(at - self._working_since, 0)
        idle = isinstance(event, RunStatusChanged) and event.status in _IDLE
        self._working_since = None if idle or isinstance(event, RunEnded) else at
        if isinstance(event, RunEnded):
            return Measure("run", number, at, self._source, event.status, self._worked, self._retries)
        if isinstance(event, RunStarted) and not self._started:
            self._started = True
            return Measure("start", number, at)
        return None

    def _of_request(self, event: RequestOpened | RequestClosed, number: int, at: float) -> Measure | None:
        if isinstance(event, RequestOpened):
            self._asked[event.request] = at
        elif (began := self._asked.pop(event.request, None)) is not None:
            return Measure("request", number, at, event.kind, event.closure, max(at - began, 0))
        return None

    def _of_compensation(
        self, event: CompensationStarted | StepCompensated | CompensationFailed, number: int, at: float
    ) -> Measure | None:
        if isinstance(event, CompensationStarted):
            self._undoing.add(event.step)
        elif event.step in self._undoing and event.step not in self._undone and event.tool:
            self._undoing.remove(event.step)
            if done := isinstance(event, StepCompensated):
                self._undone.add(event.step)
            return Measure("compensation", number, at, event.tool, "done" if done else "failed")
        return None

    def _of_call(
        self, event: StepPolled | StepDegraded | StepDone | StepFailed | StepUnknown, number: int, at: float
    ) -> Measure | None:
        if (call := self._running.get(event.step)) is None:
            return None
        # The event of a fallback names the next tool, and its error has the attempts of the one that failed.
        attempts = None if isinstance(event, StepDegraded) else event.attempts
        if attempts is None:
            error = None if isinstance(event, StepDone | StepPolled) else event.error
            attempts = error.attempts if error else 0
        # No new attempt means a whole `for_each`, a resolution, or a write reported again after a reset.
        if (made := attempts - call.attempts) <= 0:
            return None
        seconds = None if call.began is None else max(at - call.began, 0)
        retries = call.retries + made - 1
        self._retries += made - 1
        call.attempts, call.began = attempts, None
        call.retries = retries if isinstance(event, StepPolled) else 0
        if isinstance(event, StepPolled):
            return None
        outcome = "failed" if isinstance(event, StepDegraded) else str(step_status_after(event))
        return Measure("call", number, at, call.tool, outcome, seconds, retries)
