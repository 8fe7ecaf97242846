"""Finds the `:name` parameters of a query, outside its strings, quoted names and comments."""

import re
from collections.abc import Iterator
from typing import Any

from sqlalchemy import TextClause, bindparam, text
from sqlalchemy.types import NullType

from sagaplan.errors import ToolError

_STANDARD = r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?(?:\*/|\Z)"""
_MYSQL = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|(?:--\s|\#)[^\n]*|/\*.*?\*/"""
_QUOTED = {
    "postgresql": (
        r"(?<![\w$])[eE]'(?:\\.|''|[^'\\])*'|(?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)"
        rf"|(?P<nesting>/\*)|{_STANDARD}"
    ),
    "sqlite": rf"`[^`]*`|\[[^\]]*\]|{_STANDARD}",
    "mssql": rf"\[[^\]]*\]|(?P<nesting>/\*)|{_STANDARD}",
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
}
"""What each dialect takes as a string, a quoted name or a comment."""
_COMMENT_MARK = re.compile(r"/\*|\*/")


def bind(sql: str, params: dict[str, Any], dialect: str) -> TextClause:
    """Make a statement in which the database gets everything but the parameters as it was written."""
    found = [match for match in _parameters(sql, dialect) if match["name"] in params]
    if unused := sorted(params.keys() - {match["name"] for match in found}):
        raise ToolError(
            f"The SQL has no :{unused[0]} outside quotes and comments. Write each parameter as :name.",
            "INVALID_ARGUMENTS",
        )
    # SQLAlchemy knows nothing of quotes. So every other colon is escaped, and the parameters get names
    # that the SQL does not have in its other spelling, `%(name)s`.
    prefix = ""
    while any(f"%({prefix}{name})s" in sql for name in params):
        prefix += "p"
    colons = {match.start() for match in found}
    statement = text(re.sub(":", lambda colon: f":{prefix}" if colon.start() in colons else "\\:", sql))
    # The parameters are untyped, so that the database reads "2026-01-31" as the type of its column.
    return statement.bindparams(
        *(
            bindparam(prefix + key, value, NullType(), expanding=isinstance(value, list))
            for key, value in params.items()
        )
    )


def _parameters(sql: str, dialect: str) -> Iterator[re.Match[str]]:
    token = re.compile(rf"{_QUOTED.get(dialect, _STANDARD)}|(?<![:\w$\\]):(?P<name>\w++)(?!\$)", re.DOTALL)
    position = 0
    while match := token.search(sql, position):
        position = _end_of_comment(sql, match.start()) if match.lastgroup == "nesting" else match.end()
        if match["name"]:
            yield match


def _end_of_comment(sql: str, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(sql)
