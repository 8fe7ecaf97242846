"""Tools that describe and query a database. The database itself enforces that they only read.

Dates are returned as ISO text and bytes as hex. A list parameter goes with `IN :name`. With over 50 tables,
`describe` gives only their names. On PostgreSQL a query runs as a cursor, so EXPLAIN and SHOW are refused.
"""

import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, Field
from pydantic_core import to_jsonable_python
from sqlalchemy import Inspector, inspect
from sqlalchemy.types import NullType

from sagaplan.connectors.config import SqlConfig
from sagaplan.connectors.databases import open_database
from sagaplan.connectors.declarations import config_location, options_by_tool, prefixed
from sagaplan.connectors.sql_parameters import bind
from sagaplan.connectors.tables import read_table
from sagaplan.errors import ToolError
from sagaplan.plan.problems import did_you_mean
from sagaplan.tools.toolbox import Toolbox

_MAX_CHARACTERS = 16 * 2**20
_MAX_DETAILED_TABLES = 50

_Scalar = str | int | float | bool | None
_Params = Annotated[
    dict[str, _Scalar | list[_Scalar]] | None,
    Field(description="A value for each :name in the SQL. A list goes with `IN :name`."),
]


class Rows(BaseModel):
    columns: list[str]
    rows: list[dict[str, Any]]
    truncated: bool = Field(description="There were more rows than these.")


class Column(BaseModel):
    name: str
    type: str
    nullable: bool
    primary_key: bool
    references: str | None


class Table(BaseModel):
    name: str
    columns: list[Column] | None = Field(description="Null in a long list: describe that table by name.")


class Tables(BaseModel):
    tables: list[Table]


def sql_tools(name: str, **settings: Any) -> Toolbox:
    """Declare `name.describe` and `name.query`. The keywords are the keys of `[sql.NAME]`."""
    location = config_location("sql", name)
    config = read_table(SqlConfig, settings, location)
    database = open_database(config, location)
    options = options_by_tool(config.tools, ["describe", "query"], location)

    def describe(table: str | None = None, schema: str | None = None) -> Tables:
        with database.connect() as connection:
            return _describe(inspect(connection), table, schema)

    def query(sql: str, params: _Params = None) -> Rows:
        with database.connect() as connection:
            statement = bind(sql, params or {}, database.dialect)
            columns, rows = database.fetch(connection, statement, config.max_rows + 1)
            return _collect(columns, rows, config.max_rows)

    about = f"the {name} database ({database.dialect})"
    describe.__doc__ = f"List the tables and columns of {about}, or those of one table."
    query.__doc__ = (
        f"Run one SELECT on {about} and give up to {config.max_rows} rows. "
        f"Pass values in params, never in the SQL. {config.description}"
    ).strip()
    tools = Toolbox(name)
    for function in (describe, query):
        # The tool's timeout is longer than the database's time limit, because the database's limit stops the
        # query and gives a clear error.
        tool_options: dict[str, Any] = {"timeout": config.time_limit + 15, **options[function.__name__]}
        tools.read(**tool_options)(function)
    return prefixed(name, tools)


def _collect(columns: Sequence[str], source_rows: Iterable[Sequence[Any]], max_rows: int) -> Rows:
    """Read rows up to the limits on count and size, and give duplicate column names a suffix."""
    names: list[str] = []
    for column in columns:
        name, count = column, 1
        while name in names or (count > 1 and name in columns):
            count += 1
            name = f"{column}_{count}"
        names.append(name)
    rows: list[dict[str, Any]] = []
    size = 0
    for row in source_rows:
        values = [_to_json_value(value) for value in row]
        size += len(str(values))
        if len(rows) == max_rows or size > _MAX_CHARACTERS:
            return Rows(columns=names, rows=rows, truncated=True)
        rows.append(dict(zip(names, values, strict=True)))
    return Rows(columns=names, rows=rows, truncated=False)


def _to_json_value(value: Any) -> Any:
    if isinstance(value, Decimal) and value.is_finite():
        # A decimal becomes a number so that conditions can compare it, unless that would lose digits.
        if value == value.to_integral_value() and value.adjusted() < 100:
            return int(value)
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(Decimal(value))
    if isinstance(value, dict):
        return {key: _to_json_value(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_to_json_value(inner) for inner in value]
    return to_jsonable_python(value, bytes_mode="hex", fallback=str)


def _describe(inspector: Inspector, table: str | None, schema: str | None) -> Tables:
    names = sorted([*inspector.get_table_names(schema), *inspector.get_view_names(schema)])
    if table is not None:
        if table not in names:
            raise ToolError(f"No table is named {table!r}.{did_you_mean(table, names)}", "NOT_FOUND")
        names = [table]
    names_only = len(names) > _MAX_DETAILED_TABLES
    return Tables(
        tables=[
            Table(name=name, columns=None if names_only else _columns(inspector, name, schema))
            for name in names
        ]
    )


def _columns(inspector: Inspector, table: str, schema: str | None) -> list[Column]:
    primary = inspector.get_pk_constraint(table, schema)["constrained_columns"]
    targets = {
        local: f"{key['referred_table']}.{referred}"
        for key in inspector.get_foreign_keys(table, schema)
        for local, referred in zip(key["constrained_columns"], key["referred_columns"], strict=False)
    }
    return [
        Column(
            name=column["name"],
            type="" if isinstance(column["type"], NullType) else column["type"].compile(inspector.dialect),
            nullable=column["nullable"],
            primary_key=column["name"] in primary,
            references=targets.get(column["name"]),
        )
        for column in inspector.get_columns(table, schema)
    ]
