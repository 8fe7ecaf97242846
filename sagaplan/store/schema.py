"""Bringing a database up to this release's schema. Several processes may do so at once."""

from pathlib import Path
from uuid import uuid4

from sqlalchemy import Connection, Engine, inspect, select, text

from sagaplan.errors import SetupError
from sagaplan.store import tables
from sagaplan.store.database import transaction

MIGRATIONS = Path(__file__).with_name("migrations")
REVISIONS = ("0001", "0002")
"""Oldest first. Listed here so that opening an up-to-date store does not load Alembic."""

_LOCK = 0x5A6A_91A4


def migrate(engine: Engine) -> str:
    """Return the store's identity, by which a worker knows that a run is from the same store."""
    with transaction(engine, write=False) as connection:
        if _revision(connection) == REVISIONS[-1]:
            return str(connection.scalar(select(tables.identity.c.id)))
    from alembic import command
    from alembic.config import Config

    with transaction(engine, slow=True) as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _LOCK})
        if _revision(connection) is None:
            _refuse_clashes(connection)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
        if (found := connection.scalar(select(tables.identity.c.id))) is None:
            connection.execute(tables.identity.insert().values(id=(found := uuid4().hex[:16])))
        return str(found)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("sagaplan_version"):
        return None
    found: str | None = connection.scalar(text("SELECT version_num FROM sagaplan_version"))
    if found is not None and found not in REVISIONS:
        raise SetupError(
            f"The store has schema {found}, from a newer sagaplan; this one knows up to {REVISIONS[-1]}. "
            "Upgrade sagaplan.",
            code="NEWER_SCHEMA",
        )
    return found


def _refuse_clashes(connection: Connection) -> None:
    if clashes := sorted(set(inspect(connection).get_table_names()) & set(tables.metadata.tables)):
        raise SetupError(
            f"The database already has tables named {', '.join(clashes)} that are not sagaplan's. "
            "Point SAGAPLAN_DATABASE_URL at a database of its own."
        )
