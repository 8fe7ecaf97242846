"""Columns for one saga across retries, and for what a person is shown. Existing rows leave them null."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _add_locks() -> None:
    op.add_column("runs", sa.Column("locks_at", sa.Double()))
    op.add_column("runs", sa.Column("locks_namespace", sa.Text()))
    op.add_column("runs", sa.Column("closed_execution", sa.Text()))
    op.create_table(
        "lock_claims",
        sa.Column("run", sa.Text(), sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("call", sa.Text(), nullable=False),
        sa.Column("place", sa.BigInteger(), nullable=False),
    )
    op.create_index("lock_claims_by_key", "lock_claims", ["key", "place"])
    op.create_index("lock_claims_by_place", "lock_claims", ["place"])


def _add_schedules() -> None:
    op.add_column("runs", sa.Column("schedule", sa.Text()))
    op.create_index("runs_by_schedule", "runs", ["schedule", "created_at"])
    op.create_table(
        "schedules",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("cron", sa.Text(), nullable=False),
        sa.Column("timezone", sa.Text(), nullable=False),
        sa.Column("template", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("skipped", sa.Integer(), nullable=False),
        sa.Column("problem", sa.Text()),
    )


def _add_rates() -> None:
    op.create_table(
        "rate_turns",
        sa.Column("line", sa.Text(), primary_key=True),
        sa.Column("holder", sa.Text(), primary_key=True),
        sa.Column("free_at", sa.Double(), nullable=False),
    )
    op.create_index("rate_turns_by_time", "rate_turns", ["line", "free_at"])
    op.create_table(
        "rate_waits",
        sa.Column("run", sa.Text(), sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("call", sa.Text(), primary_key=True),
        sa.Column("line", sa.Text(), nullable=False),
        sa.Column("rate", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
    )
    op.create_index("rate_waits_by_time", "rate_waits", ["line", "due_at"])


def _add_callbacks() -> None:
    op.create_table(
        "callbacks",
        sa.Column("run", sa.Text(), sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("call", sa.Text(), primary_key=True),
        sa.Column("token", sa.Text()),
        sa.Column("value", sa.Text()),
        sa.Column("digest", sa.Text()),
        sa.Column("buffered", sa.Integer()),
        sa.Column("closed_at", sa.Double()),
    )
    op.create_index("callbacks_by_token", "callbacks", ["token"])
    op.create_index("callbacks_buffered", "callbacks", ["run", "buffered"])


def _add_deliveries() -> None:
    op.create_table(
        "deliveries",
        sa.Column("run", sa.Text(), sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("listener", sa.Text(), primary_key=True),
        sa.Column("event", sa.Integer(), primary_key=True),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double()),
        sa.Column("error", sa.Text()),
    )
    op.create_index("deliveries_by_time", "deliveries", ["due_at"])


def upgrade() -> None:
    _add_deliveries()
    _add_locks()
    _add_schedules()
    _add_rates()
    _add_callbacks()
    for name in ("defaults", "named", "named_keys", "barred"):
        op.add_column("requests", sa.Column(name, sa.Text()))
    op.create_index("requests_by_step", "requests", ["run", "step"])
    op.add_column("revisions", sa.Column("saga", sa.Text()))
    op.add_column("calls", sa.Column("attention_id", sa.Text()))
    op.add_column("ledger", sa.Column("by_hand", sa.Boolean()))
    op.add_column("ledger", sa.Column("given_digest", sa.Text()))
    op.drop_index("ledger_by_run", "ledger")
    op.create_index("ledger_by_run", "ledger", ["run", "args_digest", "revision"])
    op.create_index("ledger_by_given", "ledger", ["run", "given_digest", "revision"])
    op.create_index("ledger_by_call", "ledger", ["run", "call"])
    op.add_column("blobs", sa.Column("in_pieces", sa.Boolean()))
    op.add_column("runs", sa.Column("policies", sa.Text()))
    op.add_column("ledger", sa.Column("scope", sa.Text()))
    op.add_column("calls", sa.Column("left_out", sa.Boolean()))
    op.add_column("calls", sa.Column("stays", sa.Boolean()))
    op.add_column("calls", sa.Column("other_branch", sa.Text()))
    op.add_column("calls", sa.Column("locks", sa.Text()))
    op.add_column("calls", sa.Column("waits_for", sa.Text()))
    op.create_index("calls_by_step", "calls", ["run", "step"])
    op.add_column("runs", sa.Column("key_id", sa.Text()))
    op.add_column("runs", sa.Column("secret_schemas", sa.Text()))
