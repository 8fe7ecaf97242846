import sqlite3
import uuid

import pytest
from sqlalchemy import NullPool, create_engine, inspect, make_url

from sagaplan import ToolError
from sagaplan.connectors import sql_tools
from sagaplan.errors import SetupError
from tests.connectors.calling import call

TABLES = [
    "CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL)",
    "CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER REFERENCES customers(id), "
    "total NUMERIC(10, 2), day DATE)",
    "INSERT INTO customers VALUES (1, 'Acme'), (2, 'O''Neil'), (3, '华为')",
    "INSERT INTO orders VALUES (1, 1, 10.50, '2026-01-31')",
]
COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


class Shop:
    """A database whose account may write, so that only the connector stands in the way."""

    def __init__(self, url, folder):
        self.folder, self.owner = folder, make_url(url)
        self.url = self.owner
        self.on_postgres = self.owner.get_backend_name() != "sqlite"
        self.engine = create_engine(self.owner, poolclass=NullPool)
        grants = []
        if self.on_postgres:
            self.url = self.owner.set(username=f"clerk_{uuid.uuid4().hex}", password="clerks-word")
            grants = [
                f"CREATE ROLE {self.url.username} LOGIN PASSWORD 'clerks-word'",
                "CREATE SEQUENCE tickets",
                "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM orders RETURNING 1'",
                f"GRANT ALL ON customers, orders, tickets TO {self.url.username}",
                f"GRANT ALL ON SCHEMA public TO {self.url.username}",
            ]
        with self.engine.begin() as connection:
            for statement in TABLES + grants:
                connection.exec_driver_sql(statement)

    def tools(self, **settings):
        return sql_tools("shop", url=self.url.render_as_string(hide_password=False), **settings)

    async def rows(self, sql, **params):
        return (await call(self.tools(), "shop.query", sql=sql, params=params))["rows"]

    def state(self):
        with self.engine.connect() as connection:
            orders = connection.exec_driver_sql("SELECT * FROM orders").all()
            return orders, sorted(inspect(connection).get_table_names()), sorted(self.folder.iterdir())


@pytest.fixture
def shop(database_url, tmp_path):
    return Shop(database_url, tmp_path)


async def test_describe_gives_columns_keys_and_references(shop):
    everything = await call(shop.tools(), "shop.describe")
    (orders,) = (await call(shop.tools(), "shop.describe", table="orders"))["tables"]

    assert [table["name"] for table in everything["tables"]] == ["customers", "orders"]
    assert [(one["name"], one["primary_key"], one["references"]) for one in orders["columns"][:2]] == [
        ("id", True, None),
        ("customer", False, "customers.id"),
    ]
    with pytest.raises(ToolError, match="Did you mean 'orders'"):
        await call(shop.tools(), "shop.describe", table="order")


async def test_parameters_are_bound_and_values_come_back_as_json(shop):
    by_name = "SELECT id FROM customers WHERE name = :name;"
    assert await shop.rows(by_name, name="O'Neil") == [{"id": 2}]
    assert await shop.rows(by_name, name="' OR '1'='1") == []
    assert await shop.rows("SELECT name FROM customers WHERE id IN :ids", ids=[3, 9]) == [{"name": "华为"}]
    for sql, days in [("day = :day", "2026-01-31"), ("day IN :day", ["2026-01-31"])]:
        found = await shop.rows(f"SELECT total, day FROM orders WHERE {sql}", day=days)
        assert found == [{"total": 10.5, "day": "2026-01-31"}]
    assert await shop.rows("""SELECT '{"a":1} 5%' AS a, 2 AS a""") == [{"a": '{"a":1} 5%', "a_2": 2}]
    own = "SELECT :n::int AS value" if shop.on_postgres else "SELECT value FROM json_each('[' || :n || ']')"
    assert await shop.rows(own, n="4") == [{"value": 4}]


async def test_a_parameters_name_is_left_alone_in_strings_names_and_comments(shop):
    quoted = {"'/a/:id'": "/a/:id", "'it''s :id'": "it's :id", r"'\:id a::b %(id)s'": r"\:id a::b %(id)s"}
    if shop.on_postgres:
        quoted |= {"$$ ':id $$": " ':id ", "$a$ $$ :id $a$": " $$ :id ", r"E'\' :id'": "' :id"}
        quoted |= {"/* /* */ ' :id */ 1": 1}
    for sql, value in quoted.items():
        rows = await shop.rows(f"""SELECT {sql} AS ":id", -- don't :id\n :id AS id /* :id */""", id=7)
        assert rows == [{":id": value, "id": 7}]
    with pytest.raises(ToolError, match="no :id outside quotes"):
        await shop.rows("SELECT ':id'", id=7)


async def test_every_value_that_a_column_can_hold_is_readable(shop):
    values = {"9e999": "Infinity"}
    if shop.on_postgres:
        values = {
            "'infinity'::date": "infinity",
            "'0044-03-15 BC'::date": "0044-03-15 BC",
            "'-infinity'::timestamptz": "-infinity",
            "'12000-01-01'::timestamp": "12000-01-01 00:00:00",
            "'24:00'::time": "24:00:00",
            "'10:00+00:53:28'::timetz": "10:00:00+00:53:28",
            "ARRAY['infinity', '2026-01-31']::date[]": ["infinity", "2026-01-31"],
            "'[2026-01-31,infinity)'::daterange": "[2026-01-31, infinity)",
            "'36 hours'::interval": "P1DT12H",
            "'1 mon -2 days 3.5 seconds'::interval": "P1M-2DT3.5S",
            "'178000000 years'::interval": "P178000000Y",
            "ARRAY['NaN', '-Infinity']::float[]": ["NaN", "-Infinity"],
            "'NaN'::numeric": "NaN",
            """'{"a": [0.1, 2, 0.12345678901234567890123]}'::jsonb""": {
                "a": [0.1, 2, "0.12345678901234567890123"]
            },
        }
    for sql, value in values.items():
        assert await shop.rows(f"SELECT {sql} AS value") == [{"value": value}]


async def test_no_statement_changes_anything(shop, tmp_path):
    before = shop.state()
    statements = [
        "DELETE FROM orders",
        "DELETE FROM orders RETURNING id",
        "DROP TABLE orders",
        "CREATE TEMP TABLE extra (a int)",
        "SELECT 1; DELETE FROM orders",
        "SELECT 1; COMMIT; DELETE FROM orders; COMMIT",
        "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone",
        "SELECT * INTO extra FROM orders",
        "SET TRANSACTION READ WRITE",
        "SELECT 1; SET TRANSACTION READ WRITE; DELETE FROM orders; COMMIT",
        "SELECT set_config('transaction_read_only', 'off', true), wipe()",
        "SELECT wipe()",
        "SELECT nextval('tickets')",
        "DO $$ BEGIN DELETE FROM orders; END $$",
        f"ATTACH '{tmp_path / 'other.db'}' AS other",
        f"VACUUM INTO '{tmp_path / 'copy.db'}'",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = WAL",
        "COMMIT",
        "",
    ]
    for statement in statements:
        with pytest.raises(ToolError) as caught:
            await shop.rows(statement)
        assert caught.value.code == "SQL_ERROR", statement
    assert shop.state() == before


async def test_an_endless_query_stops_at_the_row_cap(shop):
    capped = await call(shop.tools(max_rows=3), "shop.query", sql=COUNTING + "SELECT i FROM n")
    whole = await call(shop.tools(max_rows=3), "shop.query", sql="SELECT id FROM customers")

    assert (capped["rows"], capped["truncated"]) == ([{"i": 1}, {"i": 2}, {"i": 3}], True)
    assert (len(whole["rows"]), whole["truncated"]) == (3, False)


async def test_an_endless_query_stops_at_the_time_limit(shop):
    lifting = "SELECT set_config('statement_timeout', '0', false) UNION ALL SELECT pg_sleep(600)::text"
    for sql in [COUNTING + "SELECT count(*) FROM n", *[lifting] * shop.on_postgres]:
        with pytest.raises(ToolError) as caught:
            await call(shop.tools(time_limit=0.2), "shop.query", sql=sql)
        assert caught.value.code == "SQL_TIMEOUT"


async def test_a_superuser_is_refused_unless_allowed(postgres):
    postgres.start()
    url = postgres.new_database()

    with pytest.raises(ToolError, match="allow_superuser"):
        await call(sql_tools("db", url=url), "db.query", sql="SELECT 1")
    allowed = await call(sql_tools("db", url=url, allow_superuser=True), "db.query", sql="SELECT 1 AS one")
    assert allowed["rows"] == [{"one": 1}]


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_an_account_that_may_become_a_superuser_is_refused(shop):
    with shop.engine.begin() as connection:
        connection.exec_driver_sql(f'GRANT "{shop.owner.username}" TO {shop.url.username}')

    with pytest.raises(ToolError, match="allow_superuser"):
        await shop.rows("SELECT set_config('role', :name, true)", name=shop.owner.username)


async def test_a_missing_file_is_not_created_and_an_odd_name_is_found(tmp_path):
    tools = sql_tools("db", url=f"sqlite:///{tmp_path}/a #1.db")

    with pytest.raises(ToolError, match="Cannot connect"):
        await call(tools, "db.describe")
    assert not list(tmp_path.iterdir())
    with sqlite3.connect(tmp_path / "a #1.db") as connection:
        connection.execute("CREATE VIRTUAL TABLE notes USING fts5(body)")
        connection.execute("INSERT INTO notes VALUES ('pool size')")
    connection.close()
    found = await call(tools, "db.query", sql="SELECT body, x'ff' AS raw FROM notes WHERE notes MATCH 'pool'")
    assert found["rows"] == [{"body": "pool size", "raw": "ff"}]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "mysql://ann:hunter22@127.0.0.1/shop"}, "account_is_read_only"),
        ({"url": "nosuch://ann:hunter22@127.0.0.1/shop", "account_is_read_only": True}, "Install the driver"),
        ({"url": "ann:hunter22"}, "not a database URL"),
    ],
)
def test_a_database_that_cannot_be_held_to_reading_is_refused(settings, message):
    with pytest.raises(SetupError, match=message) as caught:
        sql_tools("db", **settings)
    assert "hunter22" not in str(caught.value)
