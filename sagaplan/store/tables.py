"""The tables. A change here needs a migration; a test holds the two equal."""

import json
from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    text,
)


class Json(TypeDecorator[Any]):
    """JSON as text. PostgreSQL's own JSON and text types refuse NUL, so free text is kept this way too."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        if value is None:
            return None
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=to_jsonable_python)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


metadata = MetaData()


def _run(*, primary_key: bool = True) -> Column[str]:
    return Column(
        "run", Text, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=primary_key, nullable=False
    )


def _count(name: str) -> Column[int]:
    return Column(name, Integer, nullable=False, default=0)


def _flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, default=False)


_UNTALLIED = text("tallied < last_event")

identity = Table("identity", metadata, Column("id", Text, primary_key=True))

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("salt", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("goal", Json),
    Column("plan", Json),
    Column("inputs", Json, nullable=False),
    Column("terms", Json, nullable=False),
    Column("follows", Text),
    Column("retry_of", Text),
    Column("retried_as", Text),
    Column("lineage", Json, nullable=False),
    _flag("launched"),
    Column("status", Text, nullable=False),
    Column("source", Text),
    Column("result", Json),
    Column("error", Json),
    Column("created_at", Double, nullable=False),
    Column("ended_at", Double),
    _count("last_event"),
    _count("notified"),
    _count("tallied"),
    Column("policies", Json),
    Column("key_id", Text),
    Column("secret_schemas", Json),
    Column("locks_at", Double),
    Column("locks_namespace", Text),
    Column("closed_execution", Text),
    Column("schedule", Text),
    Index("runs_by_schedule", "schedule", "created_at"),
    Index("runs_to_tally", "id", sqlite_where=_UNTALLIED, postgresql_where=_UNTALLIED),
    Index("runs_by_age", "created_at", "id"),
    Index("runs_by_status", "status", "created_at"),
)

schedules = Table(
    "schedules",
    metadata,
    Column("name", Text, primary_key=True),
    Column("cron", Text, nullable=False),
    Column("timezone", Text, nullable=False),
    Column("template", Json, nullable=False),
    Column("created_at", Double, nullable=False),
    _count("skipped"),
    Column("problem", Text),
)

revisions = Table(
    "revisions",
    metadata,
    _run(),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("source", Text, nullable=False),
    Column("reasoning", Json),
    Column("plan", Json, nullable=False),
    Column("inputs", Json, nullable=False),
    Column("outline", Json, nullable=False),
    Column("passed", Json, nullable=False),
    Column("at", Double, nullable=False),
    Column("saga", Json),
)

calls = Table(
    "calls",
    metadata,
    _run(),
    Column("id", Text, primary_key=True),
    Column("step", Text, nullable=False),
    Column("item", Integer),
    Column("tool", Text),
    _count("variant"),
    Column("status", Text, nullable=False),
    _flag("attention"),
    _count("attempts"),
    Column("args", Json),
    Column("result", Json),
    Column("error", Json),
    Column("reason", Json),
    Column("started_at", Double),
    Column("ended_at", Double),
    Column("attention_id", Text),
    Column("left_out", Boolean),
    Column("stays", Boolean),
    Column("other_branch", Text),
    Column("locks", Json),
    Column("waits_for", Json),
    Index("calls_by_step", "run", "step"),
)

attempts = Table(
    "failed_attempts",
    metadata,
    _run(),
    Column("id", Text, primary_key=True),
    Column("call", Text, nullable=False),
    Column("phase", Text, nullable=False),
    Column("number", Integer, nullable=False),
    Column("error", Json, nullable=False),
    Column("at", Double, nullable=False),
)

requests = Table(
    "requests",
    metadata,
    _run(),
    Column("id", Text, primary_key=True),
    Column("event", Integer, nullable=False),
    Column("step", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("tool", Text),
    Column("args", Json),
    Column("prepared", Json),
    Column("reversible", Boolean),
    Column("quorum", Integer, nullable=False),
    Column("roles", Json, nullable=False),
    Column("votes", Json, nullable=False),
    Column("expires_at", Double),
    _flag("decision_sent"),
    Column("closed", Text),
    Column("closed_by", Text),
    Column("opened_at", Double, nullable=False),
    Column("closed_at", Double),
    Column("defaults", Json),
    Column("named", Json),
    Column("named_keys", Json),
    Column("barred", Json),
    Index("requests_by_state", "closed", "opened_at"),
    Index("requests_by_step", "run", "step"),
)

deliveries = Table(
    "deliveries",
    metadata,
    _run(),
    Column("listener", Text, primary_key=True),
    Column("event", Integer, primary_key=True),
    Column("since", Double, nullable=False),
    Column("due_at", Double),
    Column("error", Json),
    Index("deliveries_by_time", "due_at"),
)

events = Table(
    "events",
    metadata,
    _run(),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("uid", BigInteger, nullable=False),
    Column("type", Text, nullable=False),
    Column("step", Json),
    Column("at", Double, nullable=False),
    Column("data", Json, nullable=False),
    Column("parts", Json, nullable=False),
    UniqueConstraint("run", "uid", name="events_once"),
)

ledger = Table(
    "ledger",
    metadata,
    Column("key", Text, primary_key=True),
    Column("phase", Text, primary_key=True),
    _run(primary_key=False),
    Column("call", Text, nullable=False),
    Column("tool", Text),
    _count("variant"),
    _count("revision"),
    Column("args", Json),
    Column("args_digest", Text),
    Column("prepared", Json),
    Column("holder", Text),
    _count("beat"),
    _count("attempts"),
    _count("attempts_before_order"),
    _count("orders"),
    _flag("done"),
    _flag("doubt"),
    _flag("final"),
    Column("withdrawn_by", Text),
    Column("result", Json),
    Column("error", Json),
    Column("at", Double, nullable=False),
    Column("by_hand", Boolean),
    Column("given_digest", Text),
    Column("scope", Text),
    Index("ledger_by_run", "run", "args_digest", "revision"),
    Index("ledger_by_given", "run", "given_digest", "revision"),
    Index("ledger_by_call", "run", "call"),
)

lock_claims = Table(
    "lock_claims",
    metadata,
    _run(),
    Column("id", Text, primary_key=True),
    # The digest of the name, which may be longer than PostgreSQL can index.
    Column("key", Text, primary_key=True),
    Column("name", Json, nullable=False),
    Column("call", Text, nullable=False),
    Column("place", BigInteger, nullable=False),
    Index("lock_claims_by_key", "key", "place"),
    Index("lock_claims_by_place", "place"),
)

rate_turns = Table(
    "rate_turns",
    metadata,
    Column("line", Text, primary_key=True),
    Column("holder", Text, primary_key=True),
    Column("free_at", Double, nullable=False),
    Index("rate_turns_by_time", "line", "free_at"),
)

rate_waits = Table(
    "rate_waits",
    metadata,
    _run(),
    Column("call", Text, primary_key=True),
    Column("line", Text, nullable=False),
    Column("rate", Text, nullable=False),
    Column("since", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Index("rate_waits_by_time", "line", "due_at"),
)

callbacks = Table(
    "callbacks",
    metadata,
    _run(),
    Column("call", Text, primary_key=True),
    Column("token", Text),
    Column("value", Json),
    # Null until a value has been sent, which may itself be null.
    Column("digest", Text),
    # The value's size, until its step has taken it.
    Column("buffered", Integer),
    Column("closed_at", Double),
    Index("callbacks_by_token", "token"),
    Index("callbacks_buffered", "run", "buffered"),
)

blobs = Table(
    "blobs",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
    # If true, `data` lists the other rows that hold the bytes.
    Column("in_pieces", Boolean),
)

blob_uses = Table(
    "blob_uses",
    metadata,
    _run(),
    Column("digest", Text, ForeignKey("blobs.digest"), primary_key=True),
    Index("blob_uses_by_digest", "digest"),
)

model_calls = Table(
    "model_calls",
    metadata,
    _run(),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("call", Text),
    Column("purpose", Text, nullable=False),
    Column("model", Text),
    _count("input_tokens"),
    _count("output_tokens"),
    Column("seconds", Double),
    _flag("tallied"),
    Column("at", Double, nullable=False),
)

turns = Table(
    "turns",
    metadata,
    _run(),
    Column("call", Text, primary_key=True),
    Column("turn", Integer, primary_key=True, autoincrement=False),
    Column("data", Json, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("roles", Json, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
)

tallies = Table(
    "tallies",
    metadata,
    Column("name", Text, primary_key=True),
    Column("labels", Text, primary_key=True),
    Column("value", Double, nullable=False),
)

pruned = Table(
    "pruned_runs", metadata, Column("id", Text, primary_key=True), Column("at", Double, nullable=False)
)
