"""What a run's event log says of time taken and of failures. Metrics and statistics both read it here."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from sqlalchemy import Connection, Row, select

from sagaplan.store.tables import events

AnyRow = Row[*tuple[Any, ...]]

_CALL_OUTCOMES = {
    "step_done": "done",
    "step_failed": "failed",
    "step_degraded": "failed",
    "step_unknown": "unknown",
}
_COMPENSATION_OUTCOMES = {"step_compensated": "done", "compensation_failed": "failed"}
_WITH_A_PERSON = ("waiting", "needs_attention")


@dataclass(frozen=True)
class Measure:
    kind: Literal["start", "call", "compensation", "request", "run"]
    event: int
    at: float
    subject: str = ""
    """The tool, the kind of request, or where the run's first plan came from."""
    outcome: str = ""
    seconds: float | None = None
    """None where it would not be the tool's own time. A run's leaves out its waits for people."""
    retries: int = 0


def of_runs(connection: Connection, runs: Collection[str]) -> Iterator[tuple[str, Measure]]:
    columns = (events.c.run, events.c.number, events.c.type, events.c.step, events.c.at, events.c.data)
    query = select(*columns).where(events.c.run.in_(runs)).order_by(events.c.run, events.c.number)
    for run, log in groupby(connection.execute(query).all(), lambda event: event.run):
        reader = _Reader()
        yield from ((run, measure) for event in log if (measure := reader.read(event)))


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

    def read(self, event: AnyRow) -> Measure | None:
        if event.type.startswith(("run_", "plan_")):
            return self._of_run(event)
        if "request" in event.data:
            return self._of_request(event)
        if event.type in ("compensation_started", *_COMPENSATION_OUTCOMES):
            return self._of_compensation(event)
        return self._of_call(event)

    def _of_run(self, event: AnyRow) -> Measure | None:
        if event.type == "plan_accepted":
            self._source = self._source or event.data["source"]
            return None
        if self._working_since is not None:
            self._worked += max(event.at - self._working_since, 0)
        self._working_since = None if event.data.get("status") in _WITH_A_PERSON else event.at
        if event.type == "run_ended":
            self._working_since = None
            status = event.data["status"]
            return Measure("run", event.number, event.at, self._source, status, self._worked, self._retries)
        if event.type == "run_started" and not self._started:
            self._started = True
            return Measure("start", event.number, event.at)
        return None

    def _of_request(self, event: AnyRow) -> Measure | None:
        data = event.data
        if event.type.endswith("_requested"):
            self._asked[data["request"]] = event.at
        elif event.type == "request_closed" and (began := self._asked.pop(data["request"], None)) is not None:
            waited = max(event.at - began, 0)
            return Measure("request", event.number, event.at, data["kind"], data["closure"], waited)
        return None

    def _of_compensation(self, event: AnyRow) -> Measure | None:
        if event.type == "compensation_started":
            self._undoing.add(event.step)
        elif event.step in self._undoing and event.step not in self._undone and "tool" in event.data:
            self._undoing.remove(event.step)
            if (outcome := _COMPENSATION_OUTCOMES[event.type]) == "done":
                self._undone.add(event.step)
            return Measure("compensation", event.number, event.at, event.data["tool"], outcome)
        return None

    def _of_call(self, event: AnyRow) -> Measure | None:
        data = event.data
        if event.type == "step_started" and "tool" in data:
            call = self._calls.setdefault((event.step, data["tool"]), _Call(data["tool"], event.at))
            self._running[event.step] = call
        if event.step not in self._running or event.type not in ("step_polled", *_CALL_OUTCOMES):
            return None
        # The event of a fallback names the next tool, and its error has the attempts of the one that failed.
        call = self._running[event.step]
        attempts = data.get("attempts", data.get("error", {}).get("attempts", 0))
        # No new attempt means a whole `for_each`, a person's word, or a write told again after a reset.
        if (made := attempts - call.attempts) <= 0:
            return None
        seconds = None if call.began is None else max(event.at - call.began, 0)
        retries = call.retries + made - 1
        self._retries += made - 1
        call.attempts, call.began = attempts, None
        call.retries = retries if event.type == "step_polled" else 0
        if event.type == "step_polled":
            return None
        return Measure(
            "call", event.number, event.at, call.tool, _CALL_OUTCOMES[event.type], seconds, retries
        )
