import subprocess
import sys
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, select, text

from sagaplan.errors import SetupError
from sagaplan.settings import Settings
from sagaplan.store import schema, tables
from sagaplan.store.core import Store
from sagaplan.store.database import open_engine, transaction

MIGRATE_ON_A_WORD = """
import os, sys
import alembic.command, psycopg
from sagaplan.store.database import open_engine
from sagaplan.store.schema import migrate

gate, opener = os.pipe()
children = []
for _ in range(4):
    if (pid := os.fork()) == 0:
        os.close(opener)
        engine = open_engine(sys.argv[1])
        os.read(gate, 1)
        os.write(1, f"{migrate(engine)}\\n".encode())
        os._exit(0)
    children.append(pid)
os.close(opener)
sys.exit(any([os.waitpid(pid, 0)[1] for pid in children]))
"""


@pytest.fixture
def engine(database_url):
    made = open_engine(database_url)
    yield made
    made.dispose()


def constraints(connection):
    """Alembic's comparison leaves out primary keys and the conditions of partial indexes."""
    found = inspect(connection)
    return {
        name: (
            found.get_pk_constraint(name)["constrained_columns"],
            sorted(
                (
                    index["name"],
                    [str(value) for value in index.get("dialect_options", {}).values() if value is not None],
                )
                for index in found.get_indexes(name)
            ),
        )
        for name in tables.metadata.tables
    }


def test_the_migrations_make_exactly_the_tables(engine):
    schema.migrate(engine)

    with transaction(engine) as connection:
        options = {"version_table": "sagaplan_version", "compare_server_default": True}
        assert compare_metadata(MigrationContext.configure(connection, opts=options), tables.metadata) == []
        migrated = constraints(connection)
        tables.metadata.drop_all(connection)
        tables.metadata.create_all(connection)
        assert migrated == constraints(connection)


def test_the_listed_revisions_are_the_migration_files():
    found = [script.revision for script in ScriptDirectory(str(schema.MIGRATIONS)).walk_revisions()]

    assert tuple(reversed(found)) == schema.REVISIONS


def test_processes_that_migrate_at_once_agree_on_one_store(database_url, engine):
    done = subprocess.run(
        [sys.executable, "-c", MIGRATE_ON_A_WORD, database_url], capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    with transaction(engine, write=False) as connection:
        assert done.stdout.split() == connection.scalars(select(tables.identity.c.id)).all() * 4


async def test_a_newer_schema_is_refused_and_left_alone(database_url, engine):
    with closing(await Store.open(Settings(database_url=database_url))), transaction(engine) as connection:
        connection.execute(text("UPDATE sagaplan_version SET version_num = '9999'"))

    with pytest.raises(SetupError, match="Upgrade sagaplan") as caught:
        await Store.open(Settings(database_url=database_url))

    assert caught.value.code == "NEWER_SCHEMA"
    with transaction(engine, write=False) as connection:
        assert connection.scalar(text("SELECT version_num FROM sagaplan_version")) == "9999"


def test_another_programs_tables_are_left_alone(engine):
    with transaction(engine) as connection:
        connection.execute(text("CREATE TABLE events (theirs TEXT)"))

    with pytest.raises(SetupError, match="events that are not sagaplan's"):
        schema.migrate(engine)

    assert inspect(engine).get_table_names() == ["events"]
