"""Columns for one saga across retries, and for what a person is shown. Existing rows leave them null."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("requests", sa.Column("defaults", sa.Text()))
    op.add_column("revisions", sa.Column("saga", sa.Text()))
    op.add_column("calls", sa.Column("attention_id", sa.Text()))
    op.add_column("ledger", sa.Column("by_hand", sa.Boolean()))
    op.add_column("ledger", sa.Column("given_digest", sa.Text()))
    op.create_index("ledger_by_given", "ledger", ["run", "given_digest"])
    op.create_index("ledger_by_call", "ledger", ["run", "call"])
    op.add_column("runs", sa.Column("policies", sa.Text()))
    op.add_column("ledger", sa.Column("scope", sa.Text()))
    op.add_column("calls", sa.Column("left_out", sa.Boolean()))
    op.add_column("calls", sa.Column("locks", sa.Text()))
    op.add_column("calls", sa.Column("waits_for", sa.Text()))
    op.create_index("calls_by_step", "calls", ["run", "step"])
    op.add_column("runs", sa.Column("key_id", sa.Text()))
    op.add_column("runs", sa.Column("secret_schemas", sa.Text()))
