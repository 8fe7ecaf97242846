"""A run's own row, and its plan's revisions."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy import Connection, bindparam, select

from sagaplan.engine.events import RunStatus
from sagaplan.engine.machine import ENDINGS
from sagaplan.engine.saga import Saga
from sagaplan.engine.state import RunOptions
from sagaplan.engine.values import Failure, Value
from sagaplan.errors import BadInput, NotFound
from sagaplan.plan.policy import Policy
from sagaplan.plan.problems import did_you_mean
from sagaplan.store.database import insert_new
from sagaplan.store.tables import pruned, revisions, runs

# Building a statement costs more than running it, so those on a step's path are built once.
_ROW = select(runs).where(runs.c.id == bindparam("run"))
_PROGRESS = select(runs.c.id, runs.c.status, runs.c.last_event).where(
    runs.c.id.in_(bindparam("ids", expanding=True))
)
_PRUNED = select(pruned.c.id).where(pruned.c.id == bindparam("run"))
_POLICIES = select(runs.c.policies).where(runs.c.id == bindparam("run"))
_LATEST_REVISION = (
    select(revisions).where(revisions.c.run == bindparam("run")).order_by(revisions.c.number.desc()).limit(1)
)
_AMEND = runs.update().where(runs.c.id == bindparam("run"))


class Progress(NamedTuple):
    status: RunStatus
    last_event: int


class RunRow(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    id: str
    salt: str
    """Random, so that no other run has the same idempotency keys, whatever its id."""
    queue: str
    fingerprint: str
    goal: str | None = None
    plan: dict[str, Any] | None = None
    """The plan that the run was given, packed."""
    inputs: dict[str, Any] = {}
    options: RunOptions = Field(default=RunOptions(), alias="terms")
    follows: str | None = None
    retry_of: str | None = None
    retried_as: str | None = None
    lineage: list[str] = []
    """The earlier runs that this one continues, oldest first."""
    launched: bool = False
    status: RunStatus = "queued"
    source: str | None = None
    result: Value | None = None
    error: Failure | None = None
    created_at: float = Field(default_factory=time.time)
    ended_at: float | None = None
    last_event: int = 0
    notified: int = 0
    key_id: str | None = None
    """Names the key that its secrets are sealed under, once it has any."""
    schedule: str | None = None

    @property
    def ended(self) -> bool:
        return self.status in ENDINGS

    @property
    def chain(self) -> list[str]:
        """The runs whose writes this one answers for: those that it continues, and itself."""
        return [*self.lineage, self.id]


class Revision(BaseModel, frozen=True):
    number: int
    source: str
    reasoning: str | None
    plan: Value
    inputs: Value
    """With defaults, and whatever a playbook read from the goal."""
    outline: list[dict[str, Any]]
    passed: list[str]
    at: float
    saga: Saga | None = None


def create(connection: Connection, row: RunRow) -> RunRow:
    """Add a run, or return the one that has its id and the same input."""
    values = row.model_dump(mode="json") | {"actor": row.options.actor.name}
    insert_new(connection, runs, values)
    # After the insert, which waits for a prune in progress. With its ledger gone, the id would repeat writes.
    if _was_pruned(connection, row.id):
        raise BadInput(
            f"The run {row.id!r} was pruned, and its id cannot be used again. Choose a new one.",
            code="RUN_ID_TAKEN",
        )
    found = get(connection, row.id)
    if found.fingerprint != row.fingerprint:
        raise BadInput(
            f"The run {row.id!r} exists, with another goal, plan, input or option. "
            f"Choose a new id, or look at that run: sagaplan status {row.id}",
            code="RUN_ID_TAKEN",
        )
    return found


def get(connection: Connection, run: str, *, lock: bool = False) -> RunRow:
    query = _ROW.with_for_update(key_share=True) if lock else _ROW
    row = connection.execute(query, {"run": run}).first() if run.isprintable() else None
    if row is None:
        raise missing(connection, run)
    return RunRow.model_validate(row._asdict())


def _was_pruned(connection: Connection, run: str) -> bool:
    return run.isprintable() and connection.scalar(_PRUNED, {"run": run}) is not None


def missing(connection: Connection, run: str) -> NotFound:
    if _was_pruned(connection, run):
        return NotFound(f"The run {run!r} was pruned, and nothing is kept of it.", code="UNKNOWN_RUN")
    recent = connection.scalars(select(runs.c.id).order_by(runs.c.created_at.desc()).limit(200))
    return NotFound(
        f"No run has the id {run[:200]!r}.{did_you_mean(run, recent)} See the runs with: sagaplan list",
        code="UNKNOWN_RUN",
    )


def progress(connection: Connection, run: str) -> Progress:
    if not run.isprintable() or (found := progress_of(connection, [run]).get(run)) is None:
        raise missing(connection, run)
    return found


def progress_of(connection: Connection, ids: list[str]) -> dict[str, Progress]:
    found = connection.execute(_PROGRESS, {"ids": [run for run in ids if run.isprintable()]})
    return {run: Progress(status, last_event) for run, status, last_event in found}


def amend(connection: Connection, /, run: str, **values: Any) -> None:
    connection.execute(_AMEND, values | {"run": run})


def policies_of(connection: Connection, run: str) -> dict[str, Policy]:
    """The policies under which the run's tools were accepted. Release 0.1.0 did not store them here."""
    stored = connection.scalar(_POLICIES, {"run": run}) or {}
    return {name: Policy.model_validate(policy) for name, policy in stored.items()}


def note_policies(connection: Connection, run: str, policies: Mapping[str, Policy]) -> None:
    """As in the engine, a tool keeps the policy that it had when the run first used it."""
    merged = {**policies, **policies_of(connection, run)}
    amend(
        connection,
        run,
        policies={name: one.model_dump(exclude_defaults=True) for name, one in merged.items()},
    )


def forget(connection: Connection, run: str) -> None:
    """Take back the row of a run that Temporal refused to start."""
    connection.execute(runs.delete().where(runs.c.id == run, runs.c.last_event == 0))
    connection.execute(runs.update().where(runs.c.retried_as == run).values(retried_as=None))


def revisions_of(connection: Connection, run: str) -> list[Revision]:
    rows = connection.execute(select(revisions).where(revisions.c.run == run).order_by(revisions.c.number))
    return [Revision.model_validate(row._asdict()) for row in rows]


def latest_revision(connection: Connection, run: str) -> Revision | None:
    row = connection.execute(_LATEST_REVISION, {"run": run}).first()
    return Revision.model_validate(row._asdict()) if row else None
