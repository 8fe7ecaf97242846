"""The servers that other tests restart keep their address and data."""

import psycopg
import pytest

from tests.support.servers import PostgresServer


@pytest.mark.slow
def test_postgres_keeps_its_data_through_a_crash(postgres: PostgresServer) -> None:
    url = postgres.new_database().replace("+psycopg", "")
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 7 AS number")

    postgres.kill()
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(url)
    postgres.start()

    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT number FROM kept").fetchall() == [(7,)]
