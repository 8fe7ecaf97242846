"""Troubles of a store, each of which lasts as long as its block."""

import sqlite3
from contextlib import closing, contextmanager

import psycopg
from sqlalchemy import make_url


def _session(url):
    return psycopg.connect(url.replace("+psycopg", ""), autocommit=True)


@contextmanager
def read_only(url):
    alter = f"ALTER DATABASE {make_url(url).database} SET default_transaction_read_only ="
    with _session(url) as admin:
        admin.execute(f"{alter} on")
        # As in a failover, the old sessions end.
        admin.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        yield
        admin.execute(f"{alter} off")


@contextmanager
def locked_rows(url):
    with _session(url) as other, other.transaction():
        other.execute("SELECT 1 FROM ledger FOR UPDATE")
        yield


@contextmanager
def hanging(proxy):
    proxy.hang(new=True)
    yield
    proxy.mend()


@contextmanager
def locked_file(url):
    with closing(sqlite3.connect(make_url(url).database, isolation_level=None, timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield
